"""The work that is timed. Both shinobi and the reference run this very file."""

import os
from pathlib import Path

from pydantic import BaseModel

from shinobi import Cab, Recipe
from shinobi.steps.schema import ParamMeta

SHAPE, _, size = os.environ.get("BENCHMARK", "").partition(":")
SIZE = int(size or 0)


class Nothing(BaseModel):
    pass


class Number(BaseModel):
    n: int = 0


class File(BaseModel):
    path: Path


def no_op():
    image = os.environ.get("BENCHMARK_IMAGE")
    return Cab(name="no-op", command="true", image=image, inputs_model=Number, outputs_model=Number)


def empty_recipe(**options):
    return Recipe(name=SHAPE, inputs_model=Nothing, outputs_model=Nothing, **options)


def chain():
    recipe, cab = empty_recipe(), no_op()
    recipe.add_step("s0", cab, n=1)
    for index in range(1, SIZE):
        recipe.add_step(f"s{index}", cab, n=recipe.outputs(f"s{index - 1}", "n"))
    return recipe


def scatter():
    return empty_recipe(max_workers=2).add_step("s", no_op(), n=list(range(SIZE)), scatter=["n"])


def independent():
    meta = {"path": ParamMeta(positional=True, write_path=True)}
    cab = Cab(name="touch", command="touch", inputs_model=File, outputs_model=File, field_meta=meta)
    recipe = empty_recipe(max_workers=2)
    for index in range(SIZE):
        recipe.add_step(f"s{index}", cab, path=Path(f"{index}.txt"))
    return recipe


class Edit(BaseModel):
    ms: Path
    n: int


class Edited(BaseModel):
    ms: Path


def edits():
    command = os.environ["BENCHMARK_EDIT"]
    cab = Cab(name="edit", command=command, inputs_model=Edit, outputs_model=Edited)
    recipe, ms = empty_recipe(), Path("obs.ms")
    for index in range(SIZE):
        ms = recipe.add_step(f"s{index}", cab, ms=ms, n=index).outputs(f"s{index}", "ms")
    return recipe


def lines():
    return Cab(
        name="chatty",
        command=f"cat {os.environ['BENCHMARK_LINES']}",
        inputs_model=Nothing,
        outputs_model=Number,
        wranglers={r"converged after (?P<n>\d+) iterations": ["PARSE_OUTPUT:n:int"]},
    )


target = globals()[SHAPE]()
