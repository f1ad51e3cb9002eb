"""`amu run --from`: a run goes on when new classes have reached the store."""

import shutil

import pytest
from helpers import QUICK, ROOT, exemplar_ids, outcome, quick_run, write_class, write_data

from amu.cluster import run
from amu.learner.runs.folder import RunFolder
from amu.learner.settings import Settings
from amu.memory import InputError, ingest, open_source


def go_on(data, out, start_from, **changes):
    return run(data, out, Settings.checked({"in_process": True, "device": "cpu"} | changes), start_from=start_from)


@pytest.fixture
def earlier(data, tmp_path):
    """Makes a run of classes a to d on a store, which then gains e and f."""

    def make(**changes):
        (tmp_path / "order.txt").write_text("a,b,c,d")
        ingest(tmp_path / "store", open_source(data, exclude=["e", "f"]))
        quick_run(tmp_path / "store", tmp_path / "may", tasks=2, class_order=tmp_path / "order.txt", **changes)
        ingest(tmp_path / "store", open_source(data))
        (tmp_path / "order.txt").write_text("a,b,c,d,e,f")
        return tmp_path / "may"

    return make


@pytest.mark.parametrize("changes", [{}, {"method": "balanced"}, {"method": f"{ROOT}/examples/ewc.py:Ewc"}], ids=repr)
@pytest.mark.slow
def test_it_gives_the_numbers_of_a_run_that_had_all_classes(earlier, tmp_path, changes):
    parent, store, order = earlier(**changes), tmp_path / "store", tmp_path / "order.txt"
    results = go_on(store, tmp_path / "june", parent, class_order=order)
    quick_run(store, tmp_path / "whole", class_order=order, **changes)
    for ours, whole in zip(outcome(tmp_path / "june"), outcome(tmp_path / "whole"), strict=True):
        assert ours | {"training": ""} == whole | {"training": ""}
    assert (results.complete, results.settings["exemplars"]) == (True, QUICK["exemplars"])


@pytest.mark.slow
def test_it_resumes_without_the_earlier_folder_and_can_be_gone_on_from(earlier, tmp_path):
    parent, store, june = earlier(), tmp_path / "store", RunFolder(tmp_path / "june")
    results, expected = go_on(store, june.path, parent, tasks=2), outcome(june.path)
    assert [len(task.new_classes) for task in results.tasks] == [2, 2, 1, 1]
    june.write_results(results.model_copy(update={"tasks": results.tasks[:3]}))
    june.checkpoint(3).unlink()
    shutil.rmtree(parent)
    go_on(store, june.path, parent, tasks=2)
    assert outcome(june.path) == expected

    write_class(tmp_path / "more/g", 20, 7)
    ingest(store, open_source(tmp_path / "more"))
    assert go_on(store, tmp_path / "july", june.path).classes[-1] == "g"


def test_other_data_keeps_the_exemplars_that_it_has(earlier, data, tmp_path):
    parent, other = earlier(update="none"), shutil.copytree(data, tmp_path / "other")
    for number in range(15):
        (other / f"train/a/{number}.png").unlink()
    go_on(other, tmp_path / "june", parent, exemplars=4)
    before, after = exemplar_ids(parent, 1), exemplar_ids(tmp_path / "june", 2)
    assert after["a"] < before["a"]
    assert (after["b"] < before["b"], len(after["b"]), len(after["e"])) == (True, 4, 4)


def test_what_would_give_wrong_numbers_is_refused(earlier, data, reference, tmp_path):
    method = shutil.copy(ROOT / "examples/ewc.py", tmp_path)
    parent, store, june = earlier(method=f"{method}:Ewc"), tmp_path / "store", tmp_path / "june"
    leaky = shutil.copytree(data, tmp_path / "leaky")
    (leaky / "train/a/0.png").rename(leaky / "test/a/trained.png")
    cases = {
        "trained on 1 of the images": (leaky, june, parent, {}),
        "lacks class": (write_data(tmp_path / "few", "axy"), june, parent, {}),
        "--image-size can't change": (store, june, parent, {"image_size": 24}),
        "--tasks 2 or fewer": (store, june, parent, {"tasks": 3}),
        "has learned every class": (store, june, reference, {}),
        "has no run.json": (store, june, data, {}),
        "the same folder": (store, parent, parent, {}),
        "doesn't go on from": (store, parent, reference, {}),
    }
    for message, (*arguments, changes) in cases.items():
        with pytest.raises(InputError, match=message):
            go_on(*arguments, **changes)
    (tmp_path / "ewc.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match="has changed since"):
        go_on(store, june, parent)
    assert not (june / "run.json").exists()


def test_a_policy_can_be_replaced_though_its_parameter_was_given(data, tmp_path):
    write_data(tmp_path / "few", "abcd")
    quick_run(tmp_path / "few", tmp_path / "may", tasks=1, epochs=1, update="repair", params={"check_after": 0.5})
    settings = go_on(data, tmp_path / "june", tmp_path / "may", update="none", tasks=1).settings
    assert (settings["update"], settings["params"]) == ("none", {})
