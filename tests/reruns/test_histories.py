"""Random histories against an oracle, and a kill at each durable write in turn."""

import os
import shutil
import signal
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from reduction import data, edit, observe, other_recipe, ran, reduction, text
from shinobi.cli.group import ninja
from shinobi.exceptions import CabRunError, RerunError

STEPS = ("flag", "dirty", "cal", "image")
MODES = [{}, {"cache": True}, {"cache": True}, {"resume": True}, {"restart": True}]
MODES += [{"adopt": True, "cache": True}]


def command(*arguments):
    return CliRunner().invoke(ninja, arguments)


class Histories(RuleBasedStateMachine):
    """The oracle knows only what each workspace's last run began from, and what it left."""

    def __init__(self, home):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=home))
        (self.root / "away").mkdir()
        os.chdir(self.root)
        self.ms = self.root / "obs.ms"
        self.serial = count()
        self.new_observation()
        self.edits_of_products = []

    def teardown(self):
        os.chdir(self.root.parent)
        shutil.rmtree(self.root)

    @rule()
    def new_observation(self):
        observe(self.ms, f"raw{next(self.serial)}")
        self.began_from, self.left, self.unfinished, self.precious = {}, {}, set(), []

    @rule(
        where=st.sampled_from([".", ".", ".", "away"]),
        mode=st.sampled_from(MODES),
        flag=st.sampled_from([1, 1, 2]),
        cal=st.sampled_from([1, 2]),
        failing=st.sampled_from([None] * 6 + [*STEPS]),
        workers=st.sampled_from([1, 2]),
    )
    def run(self, where, mode, flag, cal, failing, workers):
        os.chdir(self.root / where)
        before = data(self.ms)
        Path(f"fail-{failing}").touch()
        try:
            reduction()(ms=self.ms, flag=flag, cal=cal, max_workers=workers, **mode)
        except RerunError as refusal:
            assert (ran(), data(self.ms)) == ("", before)
            assert "--adopt" in str(refusal) or "--resume" in str(refusal)
            assert not mode.get("adopt")
            assert self.left, "nothing had been run, so there was nothing to refuse"
        except CabRunError:
            self.check_failure(where, before, [f"flag{flag}", f"cal{cal}"], failing)
        else:
            self.check_success(where, before, mode, f"flag{flag}", f"cal{cal}")
        finally:
            ran()
            Path(f"fail-{failing}").unlink()
            os.chdir(self.root)

    def check_failure(self, where, before, steps, failing):
        done = steps[: {"flag": 0, "dirty": 1, "cal": 1, "image": 2}[failing]]
        starts = [self.began_from.get(where), before]
        start = next((s for s in starts if s and " ".join([s, *done]) == data(self.ms)), None)
        assert start, "a failed step left a trace"
        if done and (start != before or data(self.ms) != before):
            self.began_from[where], self.left[where] = start, data(self.ms)
            self.unfinished.add(where)
        elif data(self.ms) != before:
            self.left[where] = data(self.ms)

    def check_success(self, where, before, mode, flag, cal):
        start = text("image.txt").removesuffix(f" {flag} {cal}")
        if not self.adopted("image.txt", mode) and not self.adopted("dirty.txt", mode):
            earlier = self.began_from.get(where)
            if mode and earlier and self.left[where] == before and not mode.get("adopt"):
                assert start == earlier, "it didn't rewind"
            elif mode and earlier:
                assert start == earlier or (
                    start == before and (mode.get("adopt") or self.left[where] == earlier)
                )
            else:
                assert start == before
                assert mode or where not in self.unfinished or self.left[where] == earlier
            assert text("dirty.txt") == f"{start} {flag}"
            fresh = f"{start} {flag} {cal}"
            assert data(self.ms) == fresh or (data(self.ms) == before and before.startswith(fresh))
        else:
            start = data(self.ms).rpartition(f" {flag} {cal}")[0]
        self.began_from[where], self.left[where] = start, f"{start} {flag} {cal}"
        self.unfinished.discard(where)

    @staticmethod
    def adopted(product, mode):
        return bool(mode) and "note" in text(product)

    @rule()
    def edit_the_data(self):
        self.precious.append(f"hand{next(self.serial)}")
        edit(self.ms / "data", self.precious[-1])

    @rule(mode=st.sampled_from([{}, {"adopt": True}]))
    def run_another_recipe(self, mode):
        before = data(self.ms)
        with suppress(RerunError):
            other_recipe()(ms=self.ms, **mode)
        ran()
        assert data(self.ms) in (before, f"{before} peel0")

    @rule(product=st.sampled_from(["dirty.txt", "image.txt"]))
    def delete_a_product(self, product):
        with suppress(FileNotFoundError):
            self.edits_of_products = [
                e for e in self.edits_of_products if e not in text(product).split()
            ]
            Path(product).unlink()

    @rule(product=st.sampled_from(["dirty.txt", "image.txt"]))
    def edit_a_product(self, product):
        if Path(product).exists():
            self.edits_of_products.append(f"note{next(self.serial)}")
            edit(product, self.edits_of_products[-1])

    @rule(
        arguments=st.sampled_from([("cache", "evict"), ("cache", "evict", "--force"), ("clean",)])
    )
    def evict(self, arguments):
        assert command(*arguments).exit_code == 0

    @invariant()
    def no_edit_is_lost(self):
        assert set(self.precious) <= set(data(self.ms).split())
        files = [*self.root.glob("*.txt"), *self.root.glob(".shinobi/kept/*/*")]
        assert set(self.edits_of_products) <= {word for f in files for word in text(f).split()}

    @invariant()
    def another_recipes_work_is_never_erased(self):
        peels = data(self.ms).count("peel")
        raw = data(self.ms).split()[0]
        assert peels >= getattr(self, "peels", {}).get(raw, 0)
        self.peels = {raw: peels}


def test_every_history_ends_as_a_fresh_run_or_in_a_clear_refusal(either_workspace):
    examples = int(os.environ.get("HISTORIES", 30))
    budget = settings(max_examples=examples, stateful_step_count=20)
    run_state_machine_as_test(lambda: Histories(either_workspace), settings=budget)


def killed_at(number, action):
    """Run `action` in a child that dies before its `number`th durable write. False if it didn't."""
    if (pid := os.fork()) == 0:
        calls = count(1)

        def fatal(real):
            def wrapper(*arguments, **options):
                if next(calls) == number:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*arguments, **options)

            return wrapper

        for name in ("fsync", "replace", "rename", "unlink"):
            setattr(os, name, fatal(getattr(os, name)))
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def failing_run():
    Path("fail-cal").touch()
    with pytest.raises(CabRunError):
        reduction()(flag=2)


def rerun_after_an_edit():
    reduction()(cache=True, flag=2)


@pytest.mark.parametrize("action", [failing_run, rerun_after_an_edit])
def test_a_kill_at_any_durable_write_is_recovered_from(either_workspace, action):
    for number in count(1):
        os.chdir(tempfile.mkdtemp(dir=either_workspace))
        observe()
        if action is rerun_after_an_edit:
            reduction()(cache=True)
            edit("image.txt", "note")
        was_killed = killed_at(number, action)
        Path("fail-cal").unlink(missing_ok=True)
        reduction()(resume=True, flag=2)
        fresh = "raw flag2 cal1"
        assert (data(), text("dirty.txt"), text("image.txt")) == (fresh, "raw flag2", fresh), number
        if action is rerun_after_an_edit:
            assert any("note" in text(path) for path in Path(".shinobi/kept").glob("*/image.txt*"))
        if not was_killed:
            break
    assert number > 20
