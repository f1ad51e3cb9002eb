import re

import pytest
from helpers import ROOT, quick_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from amu.evaluation.comparison import Comparison, Point
from amu.evaluation.figures import accuracy_curves
from amu.evaluation.latex import run_table, sweep_table
from amu.evaluation.measures import worst_tenth
from amu.learner import Recognizer
from amu.learner.runs.class_order import order_of
from amu.learner.runs.folder import RunFolder
from amu.learner.settings import Settings
from amu.learner.sweeps.grid import expand, read_config
from amu.memory import InputError


@pytest.fixture
def results(reference):
    """With made-up recalls, for three tasks of two classes."""
    found = RunFolder(reference).read_results()
    for task, recalls in zip(found.tasks, ([1, 0.8], [0.6, 0.8, 1, 1], [0.2, 0.4, 0.9, 0.7, 1, 0.6]), strict=True):
        task.test_recall = dict(zip(found.classes, recalls, strict=False))
    return found


def test_the_matrix_backward_transfer_and_the_worst_classes(results):
    assert [pytest.approx(row) for row in results.accuracy_matrix] == [[90], [70, 100], [30, 80, 80]]
    assert (results.backward_transfer, worst_tenth(results)) == pytest.approx(((-60 - 20) / 2, 20))
    for task in results.tasks:  # the second task has nothing to score on
        task.test_recall = {n: recall for n, recall in task.test_recall.items() if n not in results.classes[2:4]}
    assert (results.accuracy_matrix[2][1], results.backward_transfer) == (None, pytest.approx(-60))


def test_top5_is_what_the_saved_model_gives(data, reference, results):
    predictions = Recognizer(reference).predict(data / "test", 5)
    among = [each.path.split("/")[-2] in each.top for each in predictions]
    assert [task.top5 for task in results.tasks] == pytest.approx([100, 100, 100 * sum(among) / 30], abs=3.4)


def test_a_runs_figures_fit_a_column_and_tick_at_the_evaluated_counts(reference, results):
    sizes = [
        re.search(rb"MediaBox \[ 0 0 ([\d.]+)", file.read_bytes())[1] for file in reference.glob("report-files/*.pdf")
    ]
    assert [float(points) / 72 for points in sizes] == pytest.approx([3.3] * 3)
    assert accuracy_curves(results).axes[0].get_xticks().tolist() == [2, 4, 6]


def test_latex_tables_have_the_numbers_and_users_text_stays_text(results):
    assert f"3 & 6 & ${results.tasks[2].accuracy['cnn']:.1f}$ & " in run_table(results).decode()
    points = [Point("", {"method": "[my_%.py:\\A&B"}, seed, results, None) for seed in range(2)]
    row = sweep_table(Comparison("", ["method"], points, [])).decode().splitlines()[-3]
    assert row.startswith(rf"{{[}}my\_\%.py:\textbackslash{{}}A\&B & ${results.average_accuracy['cnn']:.1f} \pm 0.0$")
    assert row.endswith(r"$-40.0 \pm 0.0$ \\")


@pytest.mark.slow
def test_tensorboard_reads_each_loss_and_accuracy_once_and_fresh_removes_them(data, tmp_path):
    for _ in range(2):
        tasks = quick_run(data, tmp_path, tasks=2, tensorboard=True).tasks
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [each.step for each in events.Scalars("loss")] == [1, 2, 3, 4]
    assert [each.value for each in events.Scalars("loss")] == pytest.approx(tasks[0].losses + tasks[1].losses)
    assert {each.step: each.value for each in events.Scalars("accuracy/nme")} == pytest.approx(
        {3: tasks[0].accuracy["nme"], 6: tasks[1].accuracy["nme"]}
    )
    quick_run(data, tmp_path, fresh=True, tasks=1, epochs=1)
    assert not (tmp_path / "tensorboard").exists()


@pytest.mark.parametrize("typed", ["2,0,1", "[2, 0, 1]", "2 0 1", "2;0;1;", "2\r\n0\r\n\r\n1\r\n"])
def test_a_class_order_may_be_numbers_typed_or_in_a_file(tmp_path, typed):
    (tmp_path / "order.txt").write_text("# from a paper\n" + typed)
    (tmp_path / "a.toml").write_text(f"class-order = {typed!r}" if "\n" not in typed else "class-order = [2, 0, 1]")
    for settings in (
        Settings(class_order=typed),
        Settings(class_order=tmp_path / "order.txt"),
        read_config(tmp_path / "a.toml")[0],
    ):
        assert order_of(["cat", "ant", "bee"], settings) == ["cat", "ant", "bee"]
        assert order_of(["1", "10", "2"], settings) == ["10", "1", "2"]


@pytest.mark.parametrize("saved", ['"2","0","1"', "2.00e+00\n0.0\n1E+00\n"])
def test_a_files_numbers_may_be_quoted_or_floats(tmp_path, saved):
    (tmp_path / "order.csv").write_text(saved)
    assert order_of("abc", Settings(class_order=tmp_path / "order.csv")) == ["c", "a", "b"]


def test_numbers_that_are_class_names_are_names_and_wrong_ones_are_refused():
    assert order_of(["1", "10", "2"], Settings(class_order=[10, 2, 1])) == ["10", "2", "1"]
    for numbers, message in ("1,2,3", "numbered from 0 to 2"), ("0,1", "lacks 'c'"), ("0,1,1,2", "'b' more than once"):
        with pytest.raises(InputError, match=message):
            order_of(list("abc"), Settings(class_order=numbers))


def test_the_usual_protocol_has_the_fields_class_order():
    settings = expand(*read_config(ROOT / "experiments/usual-protocol.toml"))[0]
    assert order_of([f"{n:02}" for n in range(100)], settings)[:5] == ["68", "56", "78", "08", "23"]
