"""The four tools of the reduction, each with the parameters that it uses, and its contract."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from shinobi import Cab, MSv2, ParamMeta, ParamPattern, ParamSegment, Policies, build_model
from shinobi_msv2 import tools

# One thread everywhere, so that every run gives the same pixels.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
# For the container backends; make-image builds it. The two Python tools always run natively.
IMAGE = "localhost/shinobi-selfcal:1"


class SameMS(BaseModel):
    ms: MSv2


class FlagInputs(BaseModel):
    threads: int = 1
    column: str = "DATA"
    strategy: Path | None = None
    ms: MSv2


aoflagger = Cab(
    name="aoflagger",
    info="Flag radio interference.",
    command="aoflagger",
    image=IMAGE,
    env=ONE_THREAD,
    inputs_model=FlagInputs,
    outputs_model=SameMS,
    dataset_accesses=tools.aoflagger(column="{column}"),
    policies=Policies(prefix="-"),
    field_meta={"threads": ParamMeta(nom_de_guerre="j"), "ms": ParamMeta(positional=True)},
)


class ImageInputs(BaseModel):
    threads: int = 1
    prefix: str
    data_column: str
    size: tuple[int, int] = (256, 256)
    scale: str = "4asec"
    weight: tuple[Literal["briggs"], float] = ("briggs", 0)
    niter: int = 2000
    mgain: float = 0.8
    auto_threshold: float
    fits_mask: Path | None = None
    ms: MSv2


class ImageOutputs(BaseModel):
    image: Path
    ms: MSv2


wsclean = Cab(
    name="wsclean",
    info="Image and deconvolve, leaving the model in MODEL_DATA.",
    command="wsclean",
    image=IMAGE,
    env=ONE_THREAD,
    inputs_model=ImageInputs,
    outputs_model=ImageOutputs,
    dataset_accesses=tools.wsclean(data="{data_column}"),
    policies=Policies(prefix="-", replace={"_": "-"}, repeat="list"),
    field_meta={
        "threads": ParamMeta(nom_de_guerre="j"),
        "prefix": ParamMeta(nom_de_guerre="name"),
        "ms": ParamMeta(positional=True),
        "image": ParamMeta(implicit="{prefix}-image.fits"),
    },
    harvest=["{prefix}-*.fits"],
)


class MaskInputs(BaseModel):
    restored_image: Path
    threshold: float = 6.5
    dilate: int = 2
    mask: Path


class MaskOutputs(BaseModel):
    mask: Path


breizorro = Cab(
    name="breizorro",
    info="Make a mask of the sources in an image.",
    command="breizorro",
    backend="native",
    env=ONE_THREAD,
    inputs_model=MaskInputs,
    outputs_model=MaskOutputs,
    policies=Policies(replace={"_": "-"}),
    field_meta={"mask": ParamMeta(nom_de_guerre="outfile", write_path=True)},
)

# The field, QuartiCal's name for it, its dtype and its default.
_SOLVE = [
    ("ms", "input_ms.path", "MSv2", None),
    ("data_column", "input_ms.data_column", "str", "DATA"),
    ("model", "input_model.recipe", "str", "MODEL_DATA"),
    ("terms", "solver.terms", "List[str]", ["G"]),
    ("iterations", "solver.iter_recipe", "List[int]", [25]),
    ("products", "output.products", "List[str]", ["corrected_data"]),
    ("columns", "output.columns", "List[str]", ["CORRECTED_DATA"]),
    ("gains", "output.gain_directory", "Directory", None),
    ("log_directory", "output.log_directory", "str", "logs.qc"),
    ("overwrite", "output.overwrite", "bool", True),
    ("threads", "dask.threads", "int", 1),
]
# Each gain term in `terms` has its own options, such as G.type.
_TERM = {
    "type": ParamMeta(dtype="str", choices=["complex", "diag_complex", "amplitude", "phase"]),
    "time_interval": ParamMeta(dtype="int", info="Dumps per solution; 0 for all."),
    "freq_interval": ParamMeta(dtype="int", info="Channels per solution; 0 for all."),
}

quartical = Cab(
    name="quartical",
    info="Solve for antenna gains against a model, and write corrected data.",
    command="goquartical",
    backend="native",
    env=ONE_THREAD,
    inputs_model=build_model(
        "SolveInputs",
        {field: (dtype, True, default) for field, _, dtype, default in _SOLVE},
        allow_extra=True,
    ),
    outputs_model=build_model(
        "SolveOutputs", {"ms": ("MSv2", True, None), "gains": ("Directory", True, None)}
    ),
    dataset_accesses=tools.quartical(data="{data_column}", model="{model}", outputs="{columns}"),
    input_patterns=[ParamPattern(segments=[ParamSegment(regex=r"\w+"), ParamSegment(attrs=_TERM)])],
    policies=Policies(prefix="", key_value=True, repeat="[]"),
    field_meta={
        field: ParamMeta(nom_de_guerre=name, write_path=field == "gains")
        for field, name, *_ in _SOLVE
    },
    scratch=["{log_directory}/*"],
)
