"""Unusual work. BENCHMARK is SHAPE:SIZE. The reference runs some of it too."""

import os
from pathlib import Path

from pydantic import BaseModel, create_model

from shinobi import Cab, Recipe, pystep

SHAPE, _, size = os.environ["BENCHMARK"].partition(":")
SIZE = int(size)


class Nothing(BaseModel):
    pass


class Number(BaseModel):
    n: int = 0


class Round(Number):
    done: bool = False


class Files(BaseModel):
    files: list[Path]


def recipe(inputs=Nothing, outputs=Nothing):
    return Recipe(name=SHAPE, inputs_model=inputs, outputs_model=outputs)


def cab(command="true", inputs=Number, outputs=Number, **more):
    return Cab(name="tool", command=command, inputs_model=inputs, outputs_model=outputs, **more)


def parameters():
    fields = {f"p{n}": ((int, str, float, bool)[n % 4] | None, None) for n in range(SIZE)}
    values = {f"p{n}": 1 for n in range(0, SIZE, 4)}
    return recipe().add_step(
        "s", cab(inputs=create_model("Many", **fields), outputs=Nothing), **values
    )


def input_files():
    files = [Path(f"in/{n}") for n in range(SIZE)]
    if not Path("in").exists():
        Path("in").mkdir()
        for file in files:
            file.write_text(file.name)
    return recipe().add_step("s", cab(inputs=Files, outputs=Nothing), files=files)


def family():
    from shinobi import AxisSpec, FamilySpec, MemberRule, ParamMeta, ProductFamily

    class Images(BaseModel):
        images: ProductFamily[Path]

    axes = {"channel": AxisSpec(count_input="n", suffix="-{index}")}
    rule = MemberRule(path="out{channel}.fits", axes=axes)
    meta = {"images": ParamMeta(family=FamilySpec(coordinates={"channel": "int"}, rules=[rule]))}
    command = """sh -c 'seq -f out-%g.fits 0 $(($2 - 1)) | xargs touch' sh"""
    return recipe().add_step("s", cab(command, outputs=Images, field_meta=meta), n=SIZE)


def loop():
    body = recipe(Number, Round).add_step("s", cab(outputs=Round), n=recipe(Number).inputs.n)
    body.set_output("n", body.outputs.s.n).set_output("done", body.outputs.s.done)
    (whole := recipe()).add_loop("loop", body, max_iter=SIZE, until="done", carry={"n": "n"}, n=1)
    return whole


def nesting():
    inner = cab()
    for _ in range(SIZE):
        outer = recipe(Number, Number)
        inner = outer.add_step("s", inner, n=outer.inputs.n).set_output("n", outer.outputs.s.n)
    return inner


@pystep()
def add_one(n: int) -> Number:
    return Number(n=n + 1)


def pysteps():
    return recipe().add_step("s", add_one, n=list(range(SIZE)), scatter=["n"])


def calls_within_a_step():
    @pystep()
    def caller() -> None:
        for n in range(SIZE):
            add_one(n=n)

    return caller


def calls():
    """Each is a run of its own."""
    for n in range(SIZE - 1):
        add_one(n=n)
    return recipe().add_step("s", add_one, n=0)


def chatty_steps():
    return recipe().add_step("s", cab("sh -c 'seq 40000'"), n=list(range(SIZE)), scatter=["n"])


target = globals()[SHAPE]()
