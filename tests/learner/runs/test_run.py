import json
import shutil
from statistics import fmean

import pytest
from helpers import exemplar_ids, outcome, quick_run, write_class, write_data

from amu.learner.progress import Observer
from amu.learner.runs import task as task_module
from amu.learner.runs.folder import RunFolder
from amu.learner.training.loop import Trainer
from amu.memory import InputError, Memory, Store


def test_results_agree_with_the_ledger_and_the_checkpoints(reference):
    results = json.loads((reference / "results.json").read_text())
    run = json.loads((reference / "run.json").read_text())["run"]
    assert (results["format"], sorted(results["classes"]), results["complete"]) == (1, list("abcdef"), True)
    assert results["average_accuracy"]["nme"] == fmean(task["accuracy"]["nme"] for task in results["tasks"])
    assert [task["train_images"] for task in results["tasks"]] == [2 * 40, 2 * (40 + 6), 2 * (40 + 12)]
    with Memory(RunFolder(reference).store) as memory:
        for number, task in enumerate(results["tasks"]):
            assert list(task["check_recall"]) == results["classes"][: 2 * number]
            assert task["accuracy"]["cnn"] == pytest.approx(100 * fmean(task["test_recall"].values()))
            assert set(task["swapped"]) == {name for name, recall in task["check_recall"].items() if recall < 1}
            assert memory.usage(run, number) == dict.fromkeys(task["swapped"], 6)
            assert task["samples_read"] == 6 * len(task["swapped"])
            if number:
                before, after = exemplar_ids(reference, number - 1), exemplar_ids(reference, number)
                assert {name for name in before if before[name] != after[name]} == set(task["swapped"])


def test_training_sees_new_images_and_half_of_the_exemplars_and_the_check_sees_the_rest(store, tmp_path, monkeypatch):
    trained, checked = [], []
    train, stack = Trainer.train, task_module.stack

    def ids(by_class):
        return {name: set(images.ids) for name, images in by_class.items()}

    monkeypatch.setattr(Trainer, "train", lambda *a: trained.append(ids(a[2] | a[3].exemplars)) or train(*a))
    monkeypatch.setattr(task_module, "stack", lambda *a: checked.append(ids(a[0])) or stack(*a))
    classes = quick_run(store, tmp_path / "out").classes
    with Store(store) as opened:
        index = opened.classes()
    for task in 1, 2:
        assert set(trained[task]) == set(classes[: 2 * task + 2])
        for name, kept in exemplar_ids(tmp_path / "out", task - 1).items():
            assert len(trained[task][name]) == len(checked[task - 1][name]) == 3
            assert trained[task][name] | checked[task - 1][name] == kept <= set(index[name].train)
        assert trained[task][classes[2 * task]] == set(index[classes[2 * task]].train)


def test_a_store_gives_the_same_run_as_its_source(store, reference, tmp_path):
    quick_run(store, tmp_path / "out")
    assert outcome(tmp_path / "out") == outcome(reference)


@pytest.mark.parametrize(
    ("quota", "most"), [({"access_limit": 1}, 1), ({"sample_budget": 11}, 1), ({"access_limit": 0}, 0)]
)
def test_a_quota_goes_to_the_lowest_recalls(data, tmp_path, quota, most):
    last = quick_run(data, tmp_path, **quota).tasks[-1]
    forgotten = sorted((name for name in last.check_recall if last.check_recall[name] < 1), key=last.check_recall.get)
    assert len(forgotten) > 1
    assert (last.swapped, last.denied, last.samples_read) == (forgotten[:most], forgotten[most:], 6 * most)
    assert last.train_images == 2 * (40 + 12)


def test_without_updates_all_exemplars_train(data, tmp_path):
    last = quick_run(data, tmp_path, update="none", recipe="paper", image_size=16).tasks[-1]
    assert (last.train_images, last.check_recall, last.swapped, last.unchecked) == (2 * (40 + 24), {}, [], [])


@pytest.mark.slow
def test_uneven_tasks_and_tiny_classes_keep_their_labels(tmp_path):
    root = write_data(tmp_path / "data", "abcd")
    write_class(root / "train" / "one", 1, seed=7)
    (tmp_path / "order.txt").write_text("one\na\nb\nc\nd\n")
    results = quick_run(root, tmp_path / "out", exemplars=50, epochs=15, class_order=tmp_path / "order.txt")
    assert [task.new_classes for task in results.tasks] == [["one", "a"], ["b", "c"], ["d"]]
    assert results.notes == ["Not in the accuracies, for lack of images to score on: class 'one'"]
    assert (results.tasks[-1].unchecked, list(results.tasks[-1].test_recall)) == (["one"], list("abcd"))
    assert {name: len(ids) for name, ids in exemplar_ids(tmp_path / "out", 2).items()} == dict.fromkeys("abcd", 20) | {
        "one": 1
    }


def test_it_learns_the_digits(tmp_path):
    results = quick_run("digits", tmp_path, exemplars=20, epochs=4, batch_size=64, augment="none", validation=0.2)
    assert results.scored_on == "validation"
    assert min(results.tasks[-1].accuracy.values()) > 75


@pytest.mark.parametrize("step", ["write_checkpoint", "write_results", "write_report"])
def test_a_crash_before_any_write_resumes_to_the_same_numbers(data, reference, tmp_path, monkeypatch, step):
    calls, write = [], getattr(RunFolder, step)

    def crash(*args):
        calls.append(args)
        if len(calls) == 2 or step == "write_report":
            raise KeyboardInterrupt
        write(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, step, crash)
        quick_run(data, tmp_path / "out")
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    learned = []
    observer = Observer()
    observer.learning = learned.append
    quick_run(data, moved, observer=observer)
    assert learned == {"write_checkpoint": [1, 2], "write_results": [2], "write_report": []}[step]
    assert outcome(moved) == outcome(reference)
    assert (moved / "report.html").exists()


@pytest.fixture
def finished(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "out")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"threshold": 0.5}, "--threshold was 1.0 and is now 0.5"),
        ({"access_limit": 2}, "--access-limit was none and is now 2"),
        ({"seed": 1}, "--seed was 0 and is now 1"),
        ({"epochs": 3}, "--epochs was 2 and is now 3"),
    ],
)
def test_changed_settings_are_refused_by_name(data, finished, reference, changes, cause):
    with pytest.raises(InputError, match=cause):
        quick_run(data, finished, **changes)
    assert outcome(finished) == outcome(reference)


def test_a_changed_class_order_is_refused(data, finished, tmp_path):
    (tmp_path / "order.txt").write_text("a,b,c,d,e,f")
    with pytest.raises(InputError, match="class order differs"):
        quick_run(data, finished, class_order=tmp_path / "order.txt")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda root: write_class(root / "train" / "b", 1, seed=99), "has changed in class 'b'"),
        (lambda root: (root / "test" / "c" / "0.png").unlink(), "has changed in class 'c'"),
        (lambda root: write_class(root / "train" / "g", 1, seed=99), "has gained class 'g'"),
    ],
)
def test_changed_data_is_refused_until_fresh(data, finished, reference, tmp_path, change, cause):
    root = shutil.copytree(data, tmp_path / "data")
    change(root)
    with pytest.raises(InputError, match=cause):
        quick_run(root, finished)
    quick_run(root, finished, fresh=True)
    assert outcome(finished) != outcome(reference)


def test_fresh_with_bad_input_loses_nothing(data, finished, reference, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    write_class(root / "test" / "only tested", 1, seed=0)
    with pytest.raises(InputError, match="only tested"):
        quick_run(root, finished, fresh=True)
    assert outcome(finished) == outcome(reference)
    assert sorted(path.name for path in finished.iterdir()) == sorted(path.name for path in reference.iterdir())


def test_a_folder_in_use_is_refused(data, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(InputError, match="another run is using"):
        quick_run(data, tmp_path, fresh=True)


def test_other_peoples_files_are_never_replaced(data, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/task-001.safetensors").touch()
    with pytest.raises(InputError, match="not an AMU run"):
        quick_run(data, tmp_path, fresh=True)
    (tmp_path / "run.json").write_text('{"from": "another tool"}')
    with pytest.raises(InputError, match="not written by AMU"):
        quick_run(data, tmp_path, fresh=True)
    assert (tmp_path / "checkpoints/task-001.safetensors").exists()


def test_a_damaged_checkpoint_is_named(data, finished):
    (finished / "results.json").unlink()
    RunFolder(finished).checkpoint(1).write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"task-002\.safetensors"):
        quick_run(data, finished)


def test_asking_for_a_missing_gpu_loses_nothing(data, finished, reference, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match="no CUDA device"):
        quick_run(data, finished, fresh=True, device="cuda")
    assert outcome(finished) == outcome(reference)


def test_one_training_image_a_task_is_enough_to_run(tmp_path):
    results = quick_run(write_data(tmp_path / "data", "ab", train=1), tmp_path / "out", tasks=2)
    assert [task.train_images for task in results.tasks] == [2, 4]
    assert results.tasks[0].accuracy == {"cnn": 100, "nme": 100}


def test_a_class_that_is_held_whole_is_not_swapped(data, tmp_path):
    tasks = quick_run(data, tmp_path, exemplars=20).tasks
    assert min(tasks[-1].check_recall.values()) < 1
    assert [task.samples_read for task in tasks] == [0, 0, 0]


def test_a_mistyped_setting_does_not_cost_the_ingest(data, reference, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has the parameter 'typo'"):
        quick_run(data, tmp_path, params={"typo": 1})
    monkeypatch.delattr("amu.learner.runs.data.ingest")
    quick_run(data, tmp_path)
    assert outcome(tmp_path) == outcome(reference)
