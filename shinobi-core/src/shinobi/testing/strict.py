"""A pytest suite that any plugin with `shinobi_dataset_contracts` should pass."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import pytest
from pydantic import create_model

import shinobi
from shinobi import DatasetAccess, DatasetMode, Scope, StepRef, build_model
from shinobi.exceptions import ShinobiError
from shinobi.results import StepResult
from shinobi.testing.lifecycles import LifecycleContract


class StrictContract(LifecycleContract):
    """Also set `annotation`, and write `edit`. The tests of the lifecycle run too."""

    #: What makes a field strict, such as `MSv2`.
    annotation: ClassVar[Any]

    def edit(self, path: Path) -> None:
        """Change the dataset's data, as a tool does that keeps its contract."""
        raise NotImplementedError

    def attempt(self, path: Path, mode: DatasetMode, work: Callable[[Path], object]) -> bool:
        """Whether a step that declares `mode`, and does `work`, succeeds."""

        def function(ctx: shinobi.ExecContext) -> StepResult:
            Path("ran").touch()
            work(path)
            return StepResult("contract", 0, scope.outputs_model(), ctx.inputs)

        scope = Scope(
            name="contract",
            inputs_model=create_model("Inputs", data=(self.annotation, ...)),
            outputs_model=build_model("Outputs", {}),
            dataset_accesses=[DatasetAccess(field="data", mode=mode)],
        )
        try:
            step = StepRef(name="contract", step=scope, func=function)
            return shinobi.run(step, {"data": path}).success
        except ShinobiError as error:
            print(error)
            return False

    def test_a_reader_may_read(self, dataset: Path) -> None:
        assert self.attempt(dataset, DatasetMode.READ, self.read)

    def test_a_writers_change_is_kept(self, dataset: Path) -> None:
        before = self.contents(dataset)
        assert self.attempt(dataset, DatasetMode.WRITE, self.edit)
        assert self.contents(dataset) != before

    @pytest.mark.parametrize("mode", [DatasetMode.READ, DatasetMode.WRITE])
    def test_another_kind_of_directory_is_refused_first(self, mode: DatasetMode) -> None:
        Path(self.name).mkdir()
        assert not self.attempt(Path(self.name), mode, self.read)
        assert not Path("ran").exists()

    def test_a_reader_that_writes_fails(self, dataset: Path) -> None:
        assert not self.attempt(dataset, DatasetMode.READ, self.edit)
        assert Path("ran").exists()

    def test_a_writer_that_ruins_it_fails_and_is_undone(self, dataset: Path) -> None:
        def ruin(path: Path) -> None:
            for file in self.contents(path):
                file.write_bytes(b"\xff")

        before = self.contents(dataset)
        assert not self.attempt(dataset, DatasetMode.WRITE, ruin)
        assert Path("ran").exists()
        assert self.contents(dataset) == before
