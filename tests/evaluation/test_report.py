from html.parser import HTMLParser

from amu.evaluation import Results
from amu.evaluation.report import render_report
from amu.learner.runs.folder import RunFolder


def elements(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


def test_the_report_stands_alone_and_marks_each_swap_on_both_maps(reference):
    results = RunFolder(reference).read_results()
    page = (reference / "report.html").read_text()
    attributes = [attributes for _, attributes in elements(page)]
    assert [a.get("src", a.get("href"))[:5] for a in attributes if {"src", "href"} & set(a)] == ["data:"] * 2
    assert sum(a.get("class") == "swapped" for a in attributes) == 2 * sum(len(task.swapped) for task in results.tasks)
    assert f"{results.average_accuracy['nme']:.1f}%" in page


def test_class_names_stay_text(reference):
    hostile = (reference / "results.json").read_text().replace('"a"', '"<script>$x^{</script>"')
    page = render_report(Results.model_validate_json(hostile))
    assert "script" not in {tag for tag, _ in elements(page)}
    assert "&lt;script&gt;$x^{" in page


def test_a_large_recall_map_is_one_picture(reference, monkeypatch):
    monkeypatch.setattr("amu.evaluation.report.MOST_CELLS", 17)
    tags = [tag for tag, _ in elements(render_report(RunFolder(reference).read_results()))]
    assert (tags.count("img"), tags.count("rect")) == (3, 0)
