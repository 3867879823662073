"""The whole schema in one namespace."""

from shinobi.schema.annotations import path_fields
from shinobi.schema.params import Mutability, ParamMeta, ParamPattern, ParamSegment, Policies
from shinobi.schema.paths import (
    declared_output_dirs,
    declared_output_paths,
    mutated_path_fields,
    paths_overlap,
    readonly_path_fields,
)
from shinobi.schema.recipe import LoopRef, Recipe
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.stepref import LoopIteration, ScatterSpec, StepRef
from shinobi.schema.wiring import InputRef, OutputRef

__all__ = [
    "Cab",
    "InputRef",
    "LoopIteration",
    "LoopRef",
    "Mutability",
    "OutputRef",
    "ParamMeta",
    "ParamPattern",
    "ParamSegment",
    "Policies",
    "Recipe",
    "ScatterSpec",
    "Scope",
    "StepRef",
    "declared_output_dirs",
    "declared_output_paths",
    "mutated_path_fields",
    "path_fields",
    "paths_overlap",
    "readonly_path_fields",
]
