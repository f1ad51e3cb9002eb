import subprocess
import sys
from collections import Counter
from itertools import combinations, count

import numpy as np
import pytest
from helpers import write_class
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from amu.memory import AccessDenied, InputError, Memory, Rules, Run, Store, TaskMemory, ingest, open_source

TASKS = [["a", "b", "c"], ["d"], ["e", "f"]]
RUN_NUMBERS = count()


@pytest.fixture
def index(store):
    with Store(store) as opened:
        return opened.classes()


@pytest.fixture
def memory(store, index):
    with Memory(store) as opened:
        yield opened


def reach(memory, task, run="run", **rules):
    memory.open_run(run, Rules(TASKS, exemplars=4, **rules), "key")
    for number in range(task + 1):
        memory.begin_task(run, number)
    return TaskMemory(memory, run, task)


def test_a_class_is_read_in_full_only_during_its_task_and_for_free(memory, index):
    task = reach(memory, 1, access_limit=0)
    assert task.read_class("d").ids.tolist() == index["d"].train.tolist()
    assert memory.usage("run", 1) == {}
    for name in "a", "e", "unknown":
        with pytest.raises(AccessDenied, match="only during its own task"):
            task.read_class(name)


def test_future_classes_are_out_of_reach_by_every_route(memory, index):
    task = reach(memory, 1)
    ids = {"e": index["e"].train[:2]}
    for attempt in (
        lambda: task.draw({"a": 1, "e": 1}, "swap"),
        lambda: memory.draw("run", 2, {"e": 1}, "swap"),
        lambda: task.keep(ids),
        lambda: memory.scoring_images("run", "key", ["e"]),
    ):
        with pytest.raises(AccessDenied):
            attempt()
    assert memory.usage("run", 1) == {}


def test_test_images_need_the_scoring_key(memory, index):
    task = reach(memory, 1)
    assert set(task.draw({"a": 1000}, "swap").samples["a"].ids) == set(index["a"].train)
    with pytest.raises(AccessDenied):
        task.keep({"d": index["d"].test[:2]})
    with pytest.raises(AccessDenied, match="evaluators only"):
        memory.scoring_images("run", "guess", ["a"])
    with pytest.raises(AccessDenied, match="other rules"):
        memory.open_run("run", Rules(TASKS, exemplars=4), "guess")
    assert memory.scoring_images("run", "key", ["a"])["a"].ids.tolist() == index["a"].test.tolist()


def test_validation_images_are_scored_and_never_trained_on(memory, index):
    task = reach(memory, 0, validation=0.25)
    scored = set(memory.scoring_images("run", "key", ["a"])["a"].ids)
    assert len(scored) == 5
    assert set(task.read_class("a").ids) == set(index["a"].train) - scored
    assert set(task.draw({"a": 1000}, "swap").samples["a"].ids) == set(index["a"].train) - scored


def test_a_run_cannot_go_back_skip_ahead_or_loosen_its_rules(memory):
    reach(memory, 0, run="early")
    reach(memory, 1, access_limit=1)
    for attempt in (
        lambda: memory.begin_task("run", 0),
        lambda: memory.begin_task("early", 2),
        lambda: memory.draw("run", 0, {"a": 1}, "swap"),
        lambda: memory.open_run("run", Rules(TASKS, exemplars=4, access_limit=2), "key"),
        lambda: memory.read_class("never opened", "a"),
    ):
        with pytest.raises(AccessDenied):
            attempt()


def test_going_over_a_limit_gives_a_partial_grant_in_the_order_asked(memory):
    task = reach(memory, 1, access_limit=2)
    grant = task.draw({"c": 3, "a": 3, "b": 3}, "swap")
    assert (list(grant.samples), grant.denied) == (["c", "a"], ["b"])
    again = task.draw({"b": 3, "a": 2}, "swap", 1)
    assert (list(again.samples), again.denied) == (["a"], ["b"])
    assert memory.usage("run", 1) == {"c": 3, "a": 5}

    memory.begin_task("run", 2)
    assert memory.draw("run", 2, {"b": 3}, "swap").denied == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    limit=st.none() | st.integers(0, 3),
    budget=st.none() | st.integers(0, 40),
    requests=st.lists(st.tuples(st.integers(0, 3), st.dictionaries(st.sampled_from("abc"), st.integers(1, 25)))),
)
def test_no_sequence_of_draws_passes_the_quota(memory, limit, budget, requests):
    task = reach(memory, 1, run=f"run {next(RUN_NUMBERS)}", access_limit=limit, sample_budget=budget)
    grants = {}
    for number, counts in requests:
        ids = {name: samples.ids.tolist() for name, samples in task.draw(counts, "swap", number).samples.items()}
        assert grants.setdefault(number, ids) == ids
        assert all(len(set(drawn)) == len(drawn) for drawn in ids.values())
    received = Counter(name for grant in grants.values() for name, ids in grant.items() for _ in ids)
    assert memory.usage(task.run, 1) == received
    assert limit is None or len(received) <= limit
    assert budget is None or received.total() <= budget


def test_draws_follow_the_seed_not_the_run_or_the_other_classes(memory):
    def drawn(run, seed, counts):
        return reach(memory, 1, run, seed=seed).draw(counts, "swap").samples["a"].ids.tolist()

    assert drawn("one", 0, {"a": 5}) == drawn("two", 0, {"b": 5, "a": 5}) != drawn("three", 1, {"a": 5})


def test_restoring_exemplars_is_no_way_round_the_quota(memory, index):
    first = reach(memory, 0, access_limit=0)
    with pytest.raises(AccessDenied, match="at most 4"):
        first.keep({"a": index["a"].train})
    kept, others = {"a": index["a"].train[:4]}, {"a": index["a"].train[4:8]}
    first.keep(kept)
    second = TaskMemory(memory, "run", 1)
    second.begin()
    assert np.array_equal(second.restore()["a"].ids, kept["a"])
    with pytest.raises(AccessDenied):
        second.keep(others)


def test_a_charge_survives_a_kill_and_is_not_made_twice(store):
    program = f"""
import os, sys
from amu.memory import Memory, Rules
memory = Memory(sys.argv[1])
memory.open_run("run", Rules({TASKS}, exemplars=4, access_limit=1), "key")
memory.begin_task("run", 0)
memory.begin_task("run", 1)
print(*memory.draw("run", 1, {{"a": 3}}, "swap").samples["a"].ids, flush=True)
assert "torch" not in sys.modules
os.kill(os.getpid(), 9)
"""
    killed = subprocess.run([sys.executable, "-c", program, store], capture_output=True, text=True)
    assert killed.returncode == -9
    with Memory(store) as memory:
        assert memory.draw("run", 1, {"b": 3}, "swap", 1).denied == ["b"]
        repeat = memory.draw("run", 1, {"a": 3}, "swap")
        assert repeat.samples["a"].ids.tolist() == [int(word) for word in killed.stdout.split()]
        assert memory.usage("run", 1) == {"a": 3}


def test_draws_are_uniform_and_without_replacement(memory, index):
    task = reach(memory, 0)
    draws = [task.draw({"a": 5, "b": 5}).samples for _ in range(1500)]
    a, b = (np.array([np.searchsorted(index[name].train, draw[name].ids) for draw in draws]) for name in "ab")
    assert {len(set(draw)) for draw in a.tolist()} == {5}
    pairs = Counter(pair for draw in a.tolist() for pair in combinations(sorted(draw), 2))
    assert len(pairs) == 190
    # Each image, each pair of images, and the two classes' first images against each other.
    for observed in np.bincount(a.ravel()), list(pairs.values()), np.bincount((a[:, 0] - b[:, 0]) % 20):
        assert chisquare(observed).pvalue > 0.001


def test_a_run_keeps_its_view_while_the_store_grows_and_a_new_run_sees_more(memory, store, tmp_path):
    early = reach(memory, 0, "early")
    write_class(tmp_path / "more" / "a", 5, seed=77)
    ingest(store, open_source(tmp_path / "more"))
    assert (len(early.read_class("a")), len(reach(memory, 0, "late").read_class("a"))) == (20, 24)
    with Memory(store) as restarted, pytest.raises(InputError, match="start a new run"):
        restarted.draw("early", 0, {"a": 1}, "swap")


def test_a_named_run_is_taken_up_in_its_task_and_redoes_its_draws_for_free(memory):
    def until_second_task():
        for task, names in Run(memory, Rules([("a",), np.array(["b", "c"])], seed=np.int64(1)), "mine"):
            drawn = [task.draw({"a": np.int64(3)}).images.ids.tolist() for _ in range(2)]
            yield task.task, names, drawn

    first, again = list(until_second_task()), list(until_second_task())
    assert again == first[1:]
    assert first[1][2][0] != first[1][2][1]
    assert [memory.usage("mine", task) for task in (0, 1)] == [{"a": 6}, {"a": 6}]


@pytest.mark.parametrize("rules", [{"tasks": ["ab"]}, {"tasks": [[0]]}, {"tasks": [["a"], ["a"]]}, {"tasks": [["z"]]}])
def test_mistaken_rules_are_refused(memory, rules):
    with pytest.raises(InputError):
        Run(memory, Rules(**rules))
