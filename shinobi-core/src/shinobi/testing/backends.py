"""A pytest suite that any backend should pass."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

import pytest

import shinobi
from shinobi import Cab, ParamMeta, Resources, build_model
from shinobi.backends import get_backend
from shinobi.exceptions import BackendError
from shinobi.results import StepResult
from shinobi.testing.fixtures import Contract, wait_until

_AWKWARD = ["a b", 'it\'s "$HOME"', "-n", "a,b:c", "img[1]*", "café"]
_CANCELLED = """
import shinobi
nothing = shinobi.build_model("Nothing", {{}})
shinobi.Cab(name="beat", inputs_model=nothing, outputs_model=nothing, **{options!r})()
"""


class BackendContract(Contract):
    """Set `backend` and, if it needs them, an `image` with a POSIX shell or a `venv`.

    Settings come from `SHINOBI_*` variables. A test of a capability that the backend doesn't
    declare checks instead that a step which asks for it still runs.
    """

    backend: ClassVar[str]
    image: str | None = None
    venv: str | None = None
    #: A name that the backend can't get.
    missing_image = "localhost/no-such-image:none"

    @property
    def capabilities(self) -> Collection[str]:
        """Those that the backend, or its runtime, declares."""
        backend = get_backend(self.backend)
        return frozenset(getattr(getattr(backend, "runtime", backend), "capabilities", ()))

    def options(self, script: str) -> dict[str, Any]:
        """The arguments of a cab that runs `script` on the backend."""
        command = shlex.join(["sh", "-c", script, "sh"])
        return {"command": command, "backend": self.backend, "image": self.image, "venv": self.venv}

    def run(
        self, script: str, paths: dict[Path, bool | None] | None = None, **more: Any
    ) -> StepResult:
        """Run `script`. It gets `paths`, each with whether it is writable, as $1 and so on."""
        inputs = {f"p{place}": path for place, path in enumerate(paths or {})}
        metas = (ParamMeta(positional=True, writable=each) for each in (paths or {}).values())
        cab = Cab(
            name="contract",
            inputs_model=build_model("Inputs", dict.fromkeys(inputs, ("File", True, None))),
            outputs_model=build_model("Outputs", {}),
            field_meta=dict(zip(inputs, metas, strict=True)),
            **self.options(script) | more,
        )
        return shinobi.run(cab, inputs)

    @pytest.mark.parametrize("code", [0, 42])
    def test_exit_code_and_streams(self, code: int) -> None:
        result = self.run(f"echo out; echo err >&2; printf '\\377'; exit {code}")
        assert (result.returncode, result.stdout) == (code, "out\n\ufffd")
        assert "err\n" in result.stderr

    def test_working_directory_and_environment(self) -> None:
        value = "a b,c=d '$HOME' `id` \\n"
        self.run('printf %s "$VALUE" > here', env={"VALUE": value})
        assert Path("here").read_text() == value

    def test_awkward_paths(self) -> None:
        paths = [Path("..", name, name).resolve() for name in _AWKWARD] + [Path("-n")]
        for path in paths:
            path.parent.mkdir(exist_ok=True)
            path.write_text("in")
        assert self.run('for p; do cat "$p" > "$p.out"; done', dict.fromkeys(paths)).success
        assert [Path(f"{path}.out").read_text() for path in paths] == ["in"] * len(paths)

    def test_read_only_input(self) -> None:
        Path("sky").write_text("sky")
        # Where nothing stops it, a write would fail the step.
        write = '; echo changed > "$1" || true' * ("read-only inputs" in self.capabilities)
        assert self.run(f'cat "$1" > copy{write}', {Path("sky"): False}).success
        assert Path("copy").read_text() == Path("sky").read_text() == "sky"

    @pytest.mark.parametrize("signal_name", ["terminate", "kill"])
    def test_cancel(self, signal_name: str) -> None:
        code = _CANCELLED.format(
            options=self.options("while :; do echo >> beats; sleep 0.05; done")
        )
        with subprocess.Popen([sys.executable, "-c", code]) as process:
            wait_until(lambda: Path("beats").exists() or process.poll() is not None)
            getattr(process, signal_name)()
            assert process.wait(60) == {"terminate": 143, "kill": -9}[signal_name]

        def has_stopped() -> bool:
            size = os.path.getsize("beats")
            time.sleep(0.5)
            return os.path.getsize("beats") == size

        if signal_name == "kill":
            wait_until(has_stopped)
        assert has_stopped()

    def test_memory_kill(self) -> None:
        hog = "exec awk 'BEGIN { s = \"x\"; for (i = 0; i < 28; i++) s = s s; print length(s) }'"
        result = self.run(hog, resources=Resources(memory=64 << 20))
        if "memory limit" in self.capabilities:
            assert "out of memory" in (result.failure_report or "")
        else:
            assert result.success

    def test_missing_command(self) -> None:
        try:
            report = self.run("", command="no-such-command").failure_report
        except BackendError as error:
            report = str(error)
        assert "no-such-command" in (report or "")

    def test_missing_image(self) -> None:
        if "images" not in self.capabilities:
            assert self.run("true", image=self.missing_image).success
            return
        with pytest.raises(BackendError, match=self.missing_image.rpartition("/")[2]):
            self.run("touch ran", image=self.missing_image)
        assert not Path("ran").exists()
