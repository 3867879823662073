"""The engine's rules as functions, for other schedulers. They must say what the engine does."""

from pathlib import Path

import pytest
from pydantic import BaseModel

from kit import changes, recipe
from shinobi import pystep
from shinobi.engine.api import planner
from shinobi.exceptions import RecipeGraphError
from shinobi.graph import build_graph
from shinobi.steps.loops import sentinel_value, should_skip
from shinobi.steps.schema import paths_overlap


@pytest.mark.parametrize(
    ("other", "overlaps"),
    [("a/obs.ms", True), ("a/obs.ms/ANTENNA", True), ("a", True), ("a/obs.ms2", False)],
)
def test_paths_overlap_just_where_the_plan_orders_two_writers(other, overlaps):
    one, other = Path("a/obs.ms").resolve(), Path(other).resolve()
    for path in (one, other):
        path.mkdir(parents=True, exist_ok=True)
    r = recipe().add_step("one", changes("true"), ms=one)
    plan = planner(r.add_step("other", changes("true"), ms=other), {}, None)()
    assert bool(plan.hazards.blockers(plan.tasks()[1])) is overlaps
    assert paths_overlap(one, other) is paths_overlap(other, one) is overlaps


class Verdict(BaseModel):
    done: bool


def test_should_skip_says_which_rounds_a_run_skipped():
    @pystep()
    def judge(n: int) -> Verdict:
        return Verdict(done=n == 2)

    r = recipe()
    r.add_loop("round", judge, max_iter=4, until="done", carry={}, index_input="n")
    results = r().sub_results
    assert [results[ref.name].skipped for ref in r.steps] == [False, False, True, True]
    assert [should_skip(ref, results) for ref in r.steps] == [False, False, True, True]
    assert [sentinel_value(ref, results) for ref in r.steps] == [None, False, True, True]


def test_a_cycle_is_named_in_the_order_in_which_its_steps_wait():
    r = recipe()
    for name, after in {"out": "a", "a": "c", "b": "a", "c": "b"}.items():
        r.add_step(name, changes("true"), ms="x", after=after)
    with pytest.raises(RecipeGraphError, match="each of a, c, b waits for the next"):
        build_graph(r)
