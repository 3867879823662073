"""A pytest suite that any dataset lifecycle should pass."""

import shutil
import signal
from pathlib import Path
from typing import ClassVar

import pytest

import shinobi
from shinobi import Cab, ParamMeta, Recipe, build_model
from shinobi.exceptions import CabRunError
from shinobi.lifecycle import Lifecycle, lifecycle_of
from shinobi.testing.fixtures import Contract, Ninja, wait_until

# Changes every file, deletes one and adds one, in the dataset and in its companions.
_SPOIL = """find "$1"* -type f | while read -r f; do echo x >> "$f"; done
rm "$(find "$1" -type f | head -n 1)"; [ ! -d "$1" ] || echo x > "$1/added"; touch spoilt
"""
_KILLED = """
from shinobi.testing.lifecycles import _SPOIL, _tool
tool = _tool(_SPOIL + "sleep 600", writable=True)
"""


def _tool(script: str, *, writable: bool) -> Cab:
    return Cab(
        name="contract",
        command="sh",
        args=["-c", script, "sh"],
        inputs_model=build_model("Inputs", {"data": ("Directory", True, None)}),
        outputs_model=build_model("Outputs", {}),
        field_meta={"data": ParamMeta(positional=True, writable=writable)},
    )


class LifecycleContract(Contract):
    """Set `name`, and write `make`. If reading leaves traces, write `read` too."""

    #: What a dataset of this kind may be called, such as "sky.cube".
    name: ClassVar[str]

    def make(self, path: Path) -> None:
        """Write a small dataset at `path`, with all the companions that it can have."""
        raise NotImplementedError

    def read(self, path: Path) -> None:
        """Do what a tool does that only reads the dataset."""

    @pytest.fixture
    def dataset(self, _in_an_empty_directory: None) -> Path:
        """A new dataset, by itself in a directory."""
        Path("data").mkdir()
        self.make(path := Path("data", self.name).resolve())
        return path

    def contents(self, dataset: Path) -> dict[Path, bytes]:
        """Of every file that `make` wrote or a tool added, in the dataset or beside it."""
        files = (path for path in dataset.parent.rglob("*") if ".shinobi" not in path.parts)
        return {path: path.read_bytes() for path in files if path.is_file()}

    def test_it_knows_its_datasets_and_no_others(self, dataset: Path) -> None:
        Path("plain").mkdir()
        found = lifecycle_of(str(dataset))
        assert isinstance(found, Lifecycle)
        assert type(found) is not type(lifecycle_of(str(Path("plain").resolve())))

    def test_a_damaged_or_absent_dataset_raises_nothing(self, dataset: Path) -> None:
        for path in self.contents(dataset):
            path.write_bytes(b"\xff")
        assert isinstance(lifecycle_of(str(dataset)), Lifecycle)
        shutil.rmtree(dataset.parent)
        assert isinstance(lifecycle_of(str(dataset)), Lifecycle)

    def test_spared_files_are_its_own(self, dataset: Path) -> None:
        spared = lifecycle_of(str(dataset)).spared_files(str(dataset), ())
        assert {Path(f"{dataset}{name}") for name in spared} <= set(self.contents(dataset))

    def test_a_failed_step_is_undone(self, dataset: Path) -> None:
        before, tool = self.contents(dataset), _tool(f"{_SPOIL}exit 1", writable=True)
        recipe = Recipe(name="r", inputs_model=tool.inputs_model, outputs_model=tool.outputs_model)
        with pytest.raises(CabRunError, match="returncode 1"):
            recipe.add_step("spoil", tool, data=recipe.inputs.data)(data=dataset)
        assert Path("spoilt").exists()
        assert self.contents(dataset) == before

    def test_a_killed_run_is_undone(self, dataset: Path) -> None:
        before = self.contents(dataset)
        Path("killed.py").write_text(_KILLED)
        with Ninja() as ninja:
            run = ninja.start("run", "killed.py:tool", "--data", dataset)
            wait_until(lambda: Path("spoilt").exists() or run.poll() is not None)
            run.kill()
            assert run.wait() == -signal.SIGKILL
        assert shinobi.run(_tool("true", writable=False), {"data": dataset}).success
        assert self.contents(dataset) == before

    def test_reading_is_no_change_and_an_edit_is(self, dataset: Path) -> None:
        def is_reused() -> bool:
            return shinobi.run(_tool("true", writable=False), {"data": dataset}, cache=True).cached

        assert not is_reused()
        self.read(dataset)
        assert is_reused()
        for path, content in self.contents(dataset).items():
            path.write_bytes(content + b"\n")
        assert not is_reused()
