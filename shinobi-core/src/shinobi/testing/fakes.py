"""Running a recipe with no tool installed."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from shinobi.backends import Job, PairedBackend
from shinobi.builtin.local import LocalLauncher
from shinobi.builtin.native import NativeRuntime
from shinobi.engine.attempt import current
from shinobi.exceptions import unknown
from shinobi.plan.overrides import step_pattern
from shinobi.results import BackendRun
from shinobi.schema.decorators import PyFunction
from shinobi.schema.families import holds_directories
from shinobi.schema.params import NO_META
from shinobi.schema.paths import declared_products
from shinobi.schema.scope import Cab
from shinobi.schema.templates import paths_in
from shinobi.schema.validation import validate_outputs
from shinobi.steps.dispatch import step_backends


class FakeCall(NamedTuple):
    """A step that ran. A Python step's `argv` is empty."""

    step: str
    argv: list[str]
    inputs: dict[str, Any]


class _Fake(NamedTuple):
    prints: str = ""
    returncode: int = 0
    omits: Collection[str] = ()
    returns: Mapping[str, Any] | None = None
    does: Callable[[FakeCall], object] | None = None


class FakeTools:
    """Stands in for every backend. A cab makes its declared outputs, as empty files."""

    def __init__(self) -> None:
        #: In the order in which they started.
        self.calls: list[FakeCall] = []
        self._fakes: list[tuple[str, _Fake]] = []

    @property
    def steps(self) -> list[str]:
        """The names of the steps that ran, in order."""
        return [call.step for call in self.calls]

    def __getitem__(self, step: str) -> FakeCall:
        """The last call of that step."""
        calls = {call.step: call for call in self.calls}
        if step not in calls:
            raise KeyError(unknown("step", step, calls, "among those that ran"))
        return calls[step]

    def fake(
        self,
        steps: str,
        *,
        prints: str = "",
        returncode: int = 0,
        omits: Collection[str] = (),
        returns: Mapping[str, Any] | None = None,
        does: Callable[[FakeCall], object] | None = None,
    ) -> None:
        """Say how the steps of this name behave. `*` and `?` are wild; the last fake to fit wins.

        A cab `prints` text for its wranglers, exits with `returncode`, and doesn't make the
        outputs that it `omits`. A Python step that is faked is not called, and `returns` these
        outputs. For either, `does` is called first, and may write files.
        """
        self._fakes.append((steps, _Fake(prints, returncode, omits, returns, does)))

    def _begin(self, call: FakeCall) -> _Fake | None:
        self.calls.append(call)
        fitting = [f for steps, f in self._fakes if step_pattern(steps).fullmatch(call.step)]
        fake = fitting[-1] if fitting else None
        if fake and fake.does:
            fake.does(call)
        return fake

    def _run_cab(self, cab: Cab, call: FakeCall, cwd: str) -> BackendRun:
        fake = self._begin(call) or _Fake()
        if fake.returns is not None:
            pytest.fail(f"step {call.step!r} is a cab, so give its fake `prints`, not `returns`")
        for name in set(fake.omits).difference(cab.outputs_model.model_fields):
            pytest.fail(unknown("output", name, cab.outputs_model.model_fields, "in `omits`"))
        for name, path in () if fake.returncode else declared_products(cab, call.inputs):
            if isinstance(path, Path) and name not in fake.omits:
                is_bundle = holds_directories(cab, name)
                _make(Path(cwd, path), is_bundle or cab.field_meta.get(name, NO_META).mkdir)
        return BackendRun(fake.returncode, fake.prints)

    def _run_function(self, real: Callable[[], Any], context: Any) -> Any:
        attempt = current.get()
        step = attempt.task.name if attempt else context.scope.name
        if (fake := self._begin(FakeCall(step, [], context.prepare_inputs()))) is None:
            return real()
        if fake.prints or fake.returncode or fake.omits:
            pytest.fail(f"step {step!r} is a Python step, so its fake takes `returns` and `does`")
        outputs = validate_outputs(context.scope, dict(fake.returns or {}))
        for path in paths_in([value for _, value in outputs]):
            _make(Path(path), False)
        return outputs

    def _unused(self) -> list[str]:
        return [s for s, _ in self._fakes if not any(map(step_pattern(s).fullmatch, self.steps))]


def _make(path: Path, is_directory: bool) -> None:
    if not path.exists():
        (path if is_directory else path.parent).mkdir(parents=True, exist_ok=True)
        path.touch()


class _Anything(NativeRuntime):
    def identify(self, job: Job) -> str:
        return "fake"


class _FakeBackend(PairedBackend):
    name, runtime_class, launcher_class = "fake", _Anything, LocalLauncher

    def __init__(self, fakes: FakeTools) -> None:
        super().__init__()
        self._fakes = fakes

    def run(self, cab: Cab, argv: list[str], inputs: dict[str, Any], **options: Any) -> BackendRun:
        call = FakeCall(options["label"], argv, inputs)
        return self._fakes._run_cab(cab, call, options["cwd"] or "")


@pytest.fixture
def tools(workspace: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[FakeTools]:
    """With this, a recipe that the test calls starts no program. A fake that no step used fails."""
    fakes, real = FakeTools(), PyFunction.__call__

    def call(function: PyFunction, context: Any) -> Any:
        return fakes._run_function(lambda: real(function, context), context)

    monkeypatch.setitem(step_backends, "*", _FakeBackend(fakes))
    monkeypatch.setattr(PyFunction, "__call__", call)
    # No fake could keep a contract on a table, so strict datasets count as plain paths.
    monkeypatch.setattr("shinobi.plan.tasks.contracts_for", lambda scope: None)
    yield fakes
    for steps in fakes._unused():
        pytest.fail(unknown("step", steps, fakes.steps, "among those that ran"), pytrace=False)
