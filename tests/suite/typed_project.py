"""A user's module, for strict mypy. Each `type: ignore` must be needed, or mypy fails."""

from pathlib import Path
from typing import assert_type

from pydantic import BaseModel

import shinobi
from shinobi import Cab, ExecContext, LoopRef, Recipe, StepRef, cabs, pystep
from shinobi.backends import Backend, get_backend
from shinobi.config import AppConfig
from shinobi.dataset_state import DatasetStateStore, StateResult
from shinobi.datasets import DatasetDescriptor, inspect_dataset
from shinobi.loaders import build_model, stimela_classic, worker_schema, yaml_cab
from shinobi.loaders.cultcargo import load_file
from shinobi.loaders.worker_schema import ConfigSchema
from shinobi.results import StepResult
from shinobi.steps.schema import ParamMeta, path_fields
from shinobi.testing import FakeCall, FakeTools


class Quality(BaseModel):
    rms: float


@pystep()
def assess(ctx: ExecContext, image: Path) -> Quality:
    assert_type(ctx.run(), StepResult)
    return Quality(rms=1)


def use(recipe: Recipe, cab: Cab, tools: FakeTools) -> None:
    assert_type(yaml_cab.load_file("cabs.yml"), dict[str, Cab])
    assert_type(load_file("cabs.yml"), dict[str, Cab])
    assert_type(stimela_classic.loads("{}"), Cab)
    assert_type(worker_schema.load_worker_schema("flag.yml"), ConfigSchema)
    assert_type(cabs.get("wsclean"), Cab | StepRef)
    assert_type(assess, StepRef)
    assert_type(assess(image="a.fits").returncode, int)
    assert_type(shinobi.run(recipe, {}), StepResult)
    assert_type(recipe.add_step("a", cab), Recipe)
    assert_type(recipe.add_loop("l", cab, max_iter=2, until="done", carry={}), LoopRef)
    assert_type(build_model("M", {}), type[BaseModel])
    assert_type(path_fields(Quality), set[str])
    assert_type(get_backend("native"), Backend)
    assert_type(AppConfig.load().execution.max_workers, int)
    assert_type(DatasetStateStore().export("obs.ms"), StateResult)
    assert_type(inspect_dataset("obs.ms"), DatasetDescriptor)
    assert_type(shinobi.plan_recipe_accesses(recipe, {}), shinobi.RecipeAccessPlan)
    assert_type(shinobi.resolve_dataset_closure("obs.ms", storage_namespace=".").valid, bool)
    assert_type(tools["a"], FakeCall)
    yaml_cab.load_file(3)  # type: ignore[arg-type]
    yaml_cab.lod_file("cabs.yml")  # type: ignore[attr-defined]
    pystep(cache="yes")  # type: ignore[arg-type]
    ParamMeta(postional=True)  # type: ignore[call-arg]
    shinobi.Cabb()  # type: ignore[attr-defined]
