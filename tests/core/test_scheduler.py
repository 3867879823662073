"""Workers, the budget and fairness."""

import threading
import time
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from kit import recipe
from shinobi import Resources, pystep
from shinobi.config import AppConfig
from shinobi.exceptions import StepError
from shinobi.resources import Budget, detect_budget, format_size, parse_size

CPUS, MEMORY = 4, 100


def config():
    return AppConfig(execution={"resources": {"cpus": CPUS, "memory": MEMORY}})


class Trace:
    """Steps that note when they start and end."""

    def __init__(self):
        self.events = []

        @pystep()
        def work(tag: str, seconds: float = 0, fails: bool = False) -> None:
            self.events.append(("start", tag))
            time.sleep(seconds)
            self.events.append(("end", tag))
            assert not fails

        self.work = work

    def add(self, r, name, seconds=0.0, cpus=None, memory=None, **more):
        demand = Resources(cpus=cpus, memory=memory) if cpus or memory else None
        r.add_step(name, self.work, resources=demand, tag=name, seconds=seconds, **more)

    def at(self, moment, name):
        return self.events.index((moment, name))

    def moments(self):
        """The steps that are running, at each start."""
        running = set()
        for moment, name in self.events:
            (running.add if moment == "start" else running.remove)(name)
            yield set(running)


@st.composite
def graphs(draw):
    count = draw(st.integers(1, 14))
    rank = draw(st.permutations(range(count)))
    return {
        f"s{index}": {
            "after": [
                f"s{other}"
                for other in sorted(draw(st.sets(st.integers(0, count - 1), max_size=3)))
                if rank[other] < rank[index]
            ],
            "seconds": draw(st.sampled_from([0, 0.001, 0.004])),
            "cpus": draw(st.sampled_from([None, 0.5, 1, 3, CPUS])),
            "memory": draw(st.sampled_from([None, 10, 60, MEMORY])),
            "fails": draw(st.integers(0, 15)) == 15,
        }
        for index in range(count)
    }


@settings(max_examples=150)
@given(graphs(), st.integers(1, 6))
def test_random_graphs_respect_edges_and_budget_and_every_step_gets_its_turn(steps, workers):
    trace, r, errors = Trace(), recipe(), []
    for name, options in steps.items():
        trace.add(r, name, **options)

    def run():
        try:
            r(config=config(), max_workers=workers, keep_going=True)
        except StepError as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive(), "the run did not end"

    def can_run(name):
        return all(can_run(other) and not steps[other]["fails"] for other in steps[name]["after"])

    started = [name for moment, name in trace.events if moment == "start"]
    assert sorted(started) == sorted(filter(can_run, steps))
    assert bool(errors) == any(steps[name]["fails"] for name in started)
    for name in started:
        assert all(trace.at("end", o) < trace.at("start", name) for o in steps[name]["after"])
    for running in trace.moments():
        assert len(running) <= workers
        assert sum(steps[name]["cpus"] or 0 for name in running) <= CPUS
        assert sum(steps[name]["memory"] or 0 for name in running) <= MEMORY


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(0, 3)), min_size=8, max_size=20), st.data()
)
def test_a_step_that_needs_everything_is_not_overtaken(small, data):
    trace, r = Trace(), recipe()
    place = data.draw(st.integers(1, 4))
    for index, (cpus, milliseconds) in enumerate(small):
        if index == place:
            trace.add(r, "big", cpus="all")
        trace.add(r, f"s{index}", milliseconds / 1000, cpus=cpus)
    r(config=config(), max_workers=6)
    # Backfill may pass a smaller step that is first in line, but none once the big one is.
    waiting_since = max(trace.at("start", f"s{index}") for index in range(place))
    later = trace.events[waiting_since + 1 : trace.at("start", "big")]
    assert sum(moment == "start" for moment, _ in later) < CPUS


def test_backfill_uses_a_gap_but_never_delays_the_step_that_is_first_in_line():
    trace, r = Trace(), recipe()
    trace.add(r, "holder", 0.4, cpus=2)
    trace.add(r, "head", cpus=3)
    trace.add(r, "too-wide", cpus=2)
    trace.add(r, "narrow", 0.8, cpus=1)
    r(config=config(), max_workers=4)
    assert trace.at("start", "narrow") < trace.at("end", "holder") < trace.at("start", "head")
    assert trace.at("start", "head") < trace.at("end", "narrow")
    assert trace.at("end", "head") < trace.at("start", "too-wide")


def test_a_step_larger_than_the_machine_runs_with_a_warning(capfd):
    trace, r = Trace(), recipe()
    trace.add(r, "huge", memory=MEMORY * 2)
    assert r(config=config()).success
    assert "more than the whole budget" in capfd.readouterr().err.partition("warning:")[2]


def test_a_nested_recipe_has_its_own_limit_on_workers():
    trace, inner = Trace(), recipe(name="inner", max_workers=1)
    for name in "abc":
        trace.add(inner, name, 0.1)
    r = recipe(max_workers=4).add_step("inner", inner)
    trace.add(r, "outside", 0.1)
    r()
    assert max(len(running - {"outside"}) for running in trace.moments()) == 1
    assert max(map(len, trace.moments())) == 2


def test_a_call_within_a_step_uses_what_the_step_reserved():
    trace, inner = Trace(), recipe(name="inner")
    trace.add(inner, "a", cpus=CPUS)

    @pystep()
    def outer() -> None:
        inner()

    r = recipe().add_step("outer", outer, resources=Resources(cpus="all"))
    assert r(config=config(), max_workers=2).success
    assert trace.events == [("start", "a"), ("end", "a")]


def test_the_budget_serves_those_who_were_refused_first():
    budget, two, one = Budget(Resources(cpus=2)), Resources(cpus=2), Resources(cpus=1)
    assert budget.try_acquire(one, owner="a")[0]
    assert not budget.try_acquire(two, owner="b")[0]
    assert not budget.try_acquire(one, owner="c")[0]
    budget.release(one)
    assert budget.try_acquire(two, owner="b")[0]


@pytest.mark.parametrize(
    ("files", "source"),
    [
        (
            {
                "proc/self/cgroup": "0::/job/step",
                "sys/fs/cgroup/job/cpu.max": "50000 100000",
                "sys/fs/cgroup/job/memory.max": "2048",
                "sys/fs/cgroup/job/step/cpu.max": "max 100000",
                "sys/fs/cgroup/job/step/memory.max": "max",
            },
            "cgroup v2",
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/job",
                "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
                "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "2048",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
            },
            "cgroup v1",
        ),
    ],
)
def test_the_budget_is_the_tightest_limit_above_us(files, source):
    for name, text in (files | {"proc/meminfo": "MemTotal: 1000 kB"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    total, where = detect_budget(".")
    assert (total.cpus, total.memory, where) == (0.5, 2048, source)


def test_sizes():
    assert [parse_size(text) for text in ("2GB", "1.5 KiB", "7")] == [2 * 10**9, 1536, 7]
    assert format_size(1536) == "1.5KiB"
    with pytest.raises(ValueError, match="not a size"):
        parse_size("lots")
