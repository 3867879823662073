"""Typed pipelines for radio astronomy.

Names are imported on first use, so that `ninja --help` doesn't pay for pydantic.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from shinobi.dataset_access import (
        DatasetAccess as DatasetAccess,
        DatasetColumns as DatasetColumns,
        DatasetFallback as DatasetFallback,
        DatasetMode as DatasetMode,
        DatasetSelection as DatasetSelection,
        DatasetTable as DatasetTable,
        RecipeAccessPlan as RecipeAccessPlan,
        ResolvedDatasetAccess as ResolvedDatasetAccess,
        plan_recipe_accesses as plan_recipe_accesses,
    )
    from shinobi.dataset_backends import (
        DatasetBackendCapability as DatasetBackendCapability,
        DatasetBackendMount as DatasetBackendMount,
        DatasetBackendPlan as DatasetBackendPlan,
        DatasetBackendStatus as DatasetBackendStatus,
        DatasetNamespaceMode as DatasetNamespaceMode,
        dataset_backend_capability as dataset_backend_capability,
    )
    from shinobi.dataset_closure import (
        DatasetClosure as DatasetClosure,
        resolve_dataset_closure as resolve_dataset_closure,
    )
    from shinobi.dataset_lifecycle import (
        AuxiliaryMutationRecord as AuxiliaryMutationRecord,
        DatasetCacheDecision as DatasetCacheDecision,
        DatasetLeafAttempt as DatasetLeafAttempt,
        DatasetLifecycleAttempt as DatasetLifecycleAttempt,
        DatasetLifecyclePhase as DatasetLifecyclePhase,
        DatasetLifecycleSnapshot as DatasetLifecycleSnapshot,
        DatasetMutationOutcome as DatasetMutationOutcome,
        DatasetMutationRecord as DatasetMutationRecord,
        DatasetOverwrite as DatasetOverwrite,
        dataset_attempt_path as dataset_attempt_path,
        read_dataset_attempt as read_dataset_attempt,
    )
    from shinobi.datasets import (
        CasaTab as CasaTab,
        CasaTable as CasaTable,
        MeasurementSetV2 as MeasurementSetV2,
        MSv2 as MSv2,
    )
    from shinobi.engine.api import run as run
    from shinobi.engine.context import ExecContext as ExecContext
    from shinobi.exceptions import (
        DatasetAccessError as DatasetAccessError,
        DatasetLifecycleUnavailableError as DatasetLifecycleUnavailableError,
        DatasetLifecycleViolationError as DatasetLifecycleViolationError,
    )
    from shinobi.hooks import hookimpl as hookimpl
    from shinobi.products import (
        AggregateSpec as AggregateSpec,
        AxisSpec as AxisSpec,
        DerivedRead as DerivedRead,
        DirectoryBundle as DirectoryBundle,
        FamilySpec as FamilySpec,
        MemberRule as MemberRule,
        ProductFamily as ProductFamily,
        ProductMember as ProductMember,
    )
    from shinobi.resources import Resources as Resources
    from shinobi.schema.decorators import pystep as pystep, step as step
    from shinobi.schema.modelgen import build_model as build_model
    from shinobi.schema.params import (
        Mutability as Mutability,
        ParamMeta as ParamMeta,
        ParamPattern as ParamPattern,
        ParamSegment as ParamSegment,
        Policies as Policies,
    )
    from shinobi.schema.recipe import LoopRef as LoopRef, Recipe as Recipe
    from shinobi.schema.scope import Cab as Cab, Scope as Scope
    from shinobi.schema.stepref import (
        LoopIteration as LoopIteration,
        ScatterSpec as ScatterSpec,
        StepRef as StepRef,
    )
    from shinobi.schema.wiring import InputRef as InputRef, OutputRef as OutputRef, fmt as fmt
else:
    _EXPORTS = {
        "dataset_access": "DatasetAccess DatasetColumns DatasetMode DatasetSelection DatasetTable",
        "datasets": "CasaTab CasaTable MeasurementSetV2 MSv2",
        "engine.api": "run",
        "engine.context": "ExecContext",
        "exceptions": "DatasetAccessError DatasetLifecycleUnavailableError"
        " DatasetLifecycleViolationError",
        "hooks": "hookimpl",
        "products": "AggregateSpec AxisSpec DerivedRead DirectoryBundle FamilySpec MemberRule"
        " ProductFamily ProductMember",
        "resources": "Resources",
        "schema.decorators": "pystep step",
        "schema.modelgen": "build_model",
        "schema.params": "Mutability ParamMeta ParamPattern ParamSegment Policies",
        "schema.recipe": "LoopRef Recipe",
        "schema.scope": "Cab Scope",
        "schema.stepref": "LoopIteration ScatterSpec StepRef",
        "schema.wiring": "InputRef OutputRef fmt",
    }
    # These need shinobi-msv2, so `import *` leaves them out.
    _OF_PLUGIN = {
        "dataset_access": "DatasetFallback RecipeAccessPlan ResolvedDatasetAccess"
        " plan_recipe_accesses",
        "dataset_backends": "DatasetBackendCapability DatasetBackendMount DatasetBackendPlan"
        " DatasetBackendStatus DatasetNamespaceMode"
        " dataset_backend_capability",
        "dataset_closure": "DatasetClosure resolve_dataset_closure",
        "dataset_lifecycle": "AuxiliaryMutationRecord DatasetCacheDecision DatasetLeafAttempt"
        " DatasetLifecycleAttempt DatasetLifecyclePhase"
        " DatasetLifecycleSnapshot DatasetMutationOutcome"
        " DatasetMutationRecord DatasetOverwrite dataset_attempt_path"
        " read_dataset_attempt",
    }
    _HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
    __all__ = sorted(_HOMES)
    _HOMES |= {name: module for module, names in _OF_PLUGIN.items() for name in names.split()}

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'shinobi' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"shinobi.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
