"""The review page in a real browser: Chromium, from the PATH."""

import shutil

import pytest
from colours import picture, write
from playwright.sync_api import expect, sync_playwright

from amu.learner import Recognizer

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=document.title='taken'>"


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER).new_page()


@pytest.mark.slow
@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_labels_are_reviewed_by_key_taught_and_undone(serve, project, page, tmp_path):
    recognizer = Recognizer(project)
    recognizer.rename("green", MARKUP)
    recognizer.teach({"red": picture("green", 50)})
    unlabelled = write(tmp_path / "unlabelled", "blue", range(4), "<i>")
    client, errors = serve(project, "--unlabelled", unlabelled), []
    page.on("pageerror", lambda error: errors.append(error))
    expect.set_options(timeout=20_000)

    def label_of_blue():
        return client.post("/predict", content=(unlabelled / "<i>/blue-0.png").read_bytes()).json()[0]["label"]

    page.goto(client.review.partition("#")[0])
    expect(page.locator("#message")).to_contain_text("open the review link")
    page.goto(client.review)
    page.reload()
    expect(page.locator("#progress")).to_contain_text("Image 1 of 5")
    expect(page.locator("#question")).to_have_text(f"Labelled “red”, but it looks like “{MARKUP}”.")
    page.keyboard.press("w")
    expect(page.locator("#neighbours b")).to_have_text([MARKUP] * 5)
    page.keyboard.press("2")
    for _ in range(3):  # the fourth stays unreviewed
        expect(page.locator("#name")).to_contain_text("<i>/blue-")
        page.keyboard.type("/blue\n")
    before = label_of_blue()

    page.keyboard.press("t")
    expect(page.locator("#message")).to_contain_text("Labels corrected: 1.")
    expect(page.locator("#progress")).to_contain_text("Image 1 of 1")
    taught = {name: entry.taught for name, entry in recognizer.status().classes.items()}
    assert (taught, before != "blue", label_of_blue()) == ({MARKUP: 16, "blue": 3, "red": 15}, True, "blue")

    page.keyboard.press("u")
    expect(page.locator("#progress")).to_contain_text("Image 1 of 5")
    assert label_of_blue() == before
    page.keyboard.type("1t")
    expect(page.locator("#message")).to_contain_text("Labels confirmed: 1.")
    expect(page.locator("#progress")).to_contain_text("Image 1 of 4")
    assert (page.title(), page.locator("img[src=x], i").count(), errors) == ("AMU: review", 0, [])
