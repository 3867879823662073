import shlex

from shinobi import Cab, Mutability, ParamMeta, Recipe, build_model

MS = build_model("MS", {"ms": ("MS", False, "obs.ms")})
NOTHING = build_model("Nothing", {})
OUT = {"out": ("File", False, "image.txt")}


def writer(name):
    script = f'echo {name} >> "$1/data"; echo {name} >> ran; [ ! -e pause-{name} ] || sleep 300'
    return Cab(
        name=name,
        command=shlex.join(["./tool", "-c", script, name]),
        inputs_model=MS,
        outputs_model=MS,
        input_mutability={"ms": Mutability.MUTABLE},
        field_meta={"ms": ParamMeta(positional=True)},
    )


image = Cab(
    name="image",
    command=shlex.join(["./tool", "-c", 'cat "$1/data" > "$2"; echo image >> ran', "image"]),
    inputs_model=build_model("In", {"ms": ("MS", True, None), **OUT}),
    outputs_model=build_model("Out", OUT),
    field_meta={
        "ms": ParamMeta(positional=True, writable=False),
        "out": ParamMeta(positional=True, write_path=True),
    },
)

r = Recipe(name="r", inputs_model=MS, outputs_model=NOTHING)
r.add_step("flag", writer("flag"), ms=r.inputs.ms)
r.add_step("image", image, ms=r.outputs.flag.ms)
r.add_step("cal", writer("cal"), ms=r.outputs.flag.ms)
