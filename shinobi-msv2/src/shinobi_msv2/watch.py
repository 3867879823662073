"""One strict step, from its admission to its record."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from shinobi.dataset_access import DatasetMode
from shinobi.derived import DerivedAddress
from shinobi.exceptions import DatasetLifecycleViolationError
from shinobi.lifecycle import Columns, Held, Occasion, Watch
from shinobi.ownership import WorkspaceAccess, WorkspaceOwner
from shinobi.plan import Task
from shinobi.schema.templates import paths_in
from shinobi.store.runs import file_name
from shinobi_msv2 import attempts, metadata
from shinobi_msv2.access import (
    ResolvedDatasetAccess,
    reservation_of,
    resolve_scope_dataset_accesses,
    strict_fields,
    uses_of,
)
from shinobi_msv2.attempts import DatasetLifecyclePhase as Phase, DatasetMutationOutcome as Outcome
from shinobi_msv2.backends import (
    DatasetBackendPlan,
    DatasetBackendStatus,
    dataset_backend_capability,
    plan_dataset_backend,
)
from shinobi_msv2.observations import DatasetLifecycleSnapshot, observe, structural_signature
from shinobi_msv2.planning import by_root, refuse_missing_columns, refuse_unplaced
from shinobi_msv2.postconditions import Change, changed_columns, leaf_postcondition_issues

Holdings = Mapping[str, Held]


class StepWatch(Watch):
    """All that it needs comes from the task and the store, so it works on any host."""

    def __init__(self, task: Task, occasion: Occasion) -> None:
        self._task, self._occasion, self._workspace = task, occasion, Path(occasion.workspace)
        self._uses = uses_of(task.scope, task.inputs.values)
        self._writes = any(use.declaration.mode is not DatasetMode.READ for use in self._uses)
        accesses = tuple(use.resolved([use.root] if use.root else []) for use in self._uses)
        self._before = self._after = DatasetLifecycleSnapshot(accesses=accesses, observations=())
        #: What the store had when the step began; nothing if it never did.
        self._began: Holdings | None = None
        self._existed = set(filter(os.path.lexists, occasion.overwrites))
        self._events: list[attempts.DatasetLifecycleEvent] = []
        self._reach(Phase.PLANNED, f"{len(accesses)} accesses")
        self._reach(Phase.CLAIMED, f"by run {occasion.run}")

    def _reach(self, phase: Phase, reason: str) -> None:
        event = attempts.DatasetLifecycleEvent(phase=phase, observed_at=time.time(), reason=reason)
        self._events.append(event)

    def admit(self, held: Holdings) -> DatasetBackendPlan:
        task = self._task
        for use in (use for use in self._uses if use.root is None):
            refuse_unplaced(use)
        accesses = resolve_scope_dataset_accesses(
            task.scope, task.inputs.values, workspace=self._workspace, allow_existing_create=True
        )
        self._before = self._look(accesses, held, new=False)
        uses = by_root(self._uses)
        for seen in self._before.observations:
            if not seen.closure.valid:
                raise uses[seen.root][0].refusal(seen.closure.message)
            refuse_missing_columns(uses[seen.root], seen.table_columns)
        self._reach(Phase.REVALIDATED, "its datasets are valid, and have the columns that it reads")
        return plan_dataset_backend(
            self._occasion.backend, accesses, workspace=self._workspace, mutation=self._writes
        )

    def _look(
        self, accesses: tuple[ResolvedDatasetAccess, ...], held: Holdings, *, new: bool
    ) -> DatasetLifecycleSnapshot:
        """Those that the step creates count only with `new`: until then, they are set aside."""
        contents = {path: text for each in held.values() for path, text in each.contents.items()}
        roots, seen = by_root(self._uses), []
        for root, uses in roots.items():
            is_new = any(use.declaration.mode is DatasetMode.CREATE for use in uses)
            if os.path.lexists(root) and (new or not is_new):
                seen.append(observe(root, uses[0].expected, contents))
        absent = sorted(roots.keys() - {each.root for each in seen})
        return DatasetLifecycleSnapshot(
            accesses=accesses, observations=tuple(seen), absent_roots=tuple(absent)
        )

    def start(self, held: Holdings) -> None:
        self._began = held
        if self._writes:
            metadata.warm_up()
        self._reach(Phase.EXECUTING, f"on the backend {self._occasion.backend}")
        self._record("pending", held)

    def check(
        self, outputs: Mapping[str, Any], held: Holdings
    ) -> dict[str, tuple[Columns, Columns]]:
        issues = list(self._place_outputs(outputs))
        named = (
            use.resolved([use.root]) for use in self._uses[len(self._before.accesses) :] if use.root
        )
        accesses = (*self._before.accesses, *named)
        self._after = self._look(accesses, held, new=True)
        before, after = self._before.by_root(), self._after.by_root()
        if issues := issues + leaf_postcondition_issues(accesses, before, after):
            raise DatasetLifecycleViolationError(f"it broke its contract on {'; '.join(issues)}")
        self._reach(Phase.VALIDATED, "it kept to its contract")
        columns = {}
        for root, uses in by_root(self._uses).items():
            was, now = before.get(root), after[root]
            if was and now and any(use.declaration.mode is DatasetMode.WRITE for use in uses):
                changed = changed_columns((a for a in accesses if a.root == root), Change(was, now))
                present = now.descriptor.columns
                columns[str(root)] = Columns(was.descriptor.columns), Columns(present, changed)
        return columns

    def _place_outputs(self, outputs: Mapping[str, Any]) -> Iterator[str]:
        """Add a use for each dataset that the step made in a reservation. Yields any stray one."""
        reserved = {use.address.field: use for use in self._uses if use.root is None}
        own = {use.path for use in self._uses}
        for field in strict_fields(self._task.scope.outputs_model):
            declared = {use.path for use in self._uses if use.address.field == field} or own
            for shown in paths_in(outputs.get(field)):
                path, use = Path(os.path.realpath(shown)), reserved.get(field)
                if use and path.is_relative_to(reservation_of(use)):
                    if use.declaration.mode is DatasetMode.CREATE:
                        self._uses.append(use._replace(shown=str(shown), path=path, root=path))
                    elif not (closure := observe(path, use.expected, {}).closure).valid:
                        yield f"{shown}: it is not valid: {closure.message}"
                elif path not in declared:
                    yield f"{shown}: that is not the dataset declared for its output {field}"

    def end(self, status: str, problem: str | None, held: Holdings) -> None:
        if status in ("ok", "cached"):
            outcome, reason = "committed", "it was reused" if status == "cached" else "it succeeded"
        else:
            outcome = "refused" if self._began is None else "failed"
            reason = problem or "it was interrupted"
        self._reach(Phase(outcome), reason)
        metadata.keep(self._occasion.workspace, (access.path for access in self._task.accesses))
        self._record(outcome, held, reused=status == "cached")

    def _record(self, outcome: Any, held: Holdings, *, reused: bool = False) -> None:
        task, occasion, before = self._task, self._occasion, self._before
        capability = dataset_backend_capability(occasion.backend, mutation=self._writes)
        shared: dict[str, Any] = {
            "pre_observations": before.observations,
            "post_observations": () if self._after is before else self._after.observations,
            "reason": self._events[-1].reason,
        }
        leaf = attempts.DatasetLeafAttempt(
            step_path=task.name,
            accesses=before.accesses,
            cache=self._decision(held, reused),
            absent_before=before.absent_roots,
            mutations=() if reused else tuple(self._mutations(outcome, held)),
            auxiliary_mutations=tuple(self._auxiliary_mutations(outcome, held)),
            outcome="reused" if reused else outcome,
            **shared,
        )
        record = attempts.DatasetLifecycleAttempt(
            schema_version=2,
            attempt_id=f"{occasion.run}.{file_name(task.name)}",
            scope=task.scope.name,
            workspace=self._workspace,
            phase=self._events[-1].phase,
            events=tuple(self._events),
            backends=(occasion.backend,),
            backend_capabilities=(capability,),
            capability=capability.lifecycle,
            capability_supported=capability.status is DatasetBackendStatus.TESTED,
            planned_accesses=before.accesses,
            claim=self._claim(held),
            absent_roots=before.absent_roots,
            leaves=(leaf,),
            recovery=tuple(each.recovery for each in held.values() if each.recovery),
            overwrites=tuple(self._overwrites()),
            outcome=outcome,
            **shared,
        )
        _write(record)

    def _claim(self, held: Holdings) -> WorkspaceOwner:
        occasion, job = self._occasion, os.environ.get("SLURM_JOB_ID")
        return WorkspaceOwner(
            workflow_id=occasion.run,
            kind="slurm" if job else "local",
            workspace=occasion.workspace,
            acquired_at=occasion.claimed_at,
            submission=job,
            accesses=tuple(WorkspaceAccess(path=p, writes=each.writes) for p, each in held.items()),
            registry=f"{occasion.workspace}/.shinobi/claims",
        )

    def _decision(self, held: Holdings, reused: bool) -> attempts.DatasetCacheDecision:
        occasion = self._occasion
        missed = occasion.reason or "the run reuses no steps"
        return attempts.DatasetCacheDecision(
            decision="hit" if reused else "miss" if occasion.reuses else "disabled",
            cache_key=self._task.key,
            identity="its command or code, its tool, its inputs and the versions of its datasets",
            dataset_coverage=tuple(f"{path}: by its version" for path in held),
            reason="nothing that it depends on has changed" if reused else missed,
        )

    def _overwrites(self) -> Iterator[attempts.DatasetOverwrite]:
        for use in self._uses:
            if use.root and str(use.root) in self._occasion.overwrites:
                yield attempts.DatasetOverwrite(
                    step=self._task.name,
                    field=use.address.field,
                    path=use.root,
                    existed=str(use.root) in self._existed,
                    invalidated=tuple(self._occasion.invalidates),
                )

    def _mutations(self, outcome: str, held: Holdings) -> Iterator[attempts.DatasetMutationRecord]:
        before, after = self._before.by_root(), self._after.by_root()
        for root, uses in by_root(self._uses).items():
            for use in [use for use in uses if use.declaration.mode is not DatasetMode.READ][:1]:
                was, now = before.get(root), self._after is not self._before and after.get(root)
                states = self._states(str(root), outcome, held, use.declaration.mode)
                yield attempts.DatasetMutationRecord(
                    field=use.address.field,
                    element_index=use.address.element_index,
                    mode=use.declaration.mode,
                    root=root,
                    predecessor_signature=structural_signature(was) if was else None,
                    successor_signature=structural_signature(now) if now else None,
                    **states,
                )

    def _auxiliary_mutations(
        self, outcome: str, held: Holdings
    ) -> Iterator[attempts.AuxiliaryMutationRecord]:
        task, began = self._task, self._began or {}
        members = (member for family in task.families.values() for member in family or ())
        coordinates = {path: where for member in members for path, where in member.present()}
        for access in task.accesses:
            was = began.get(access.path)
            if was and was.writes and access.path in was.contents:
                states = self._states(access.path, outcome, held, DatasetMode.WRITE)
                where = coordinates.get(access.shown, {})
                yield attempts.AuxiliaryMutationRecord(
                    address=DerivedAddress(name=access.field, coordinates=where),
                    path=Path(access.path),
                    predecessor_signature="regular-file",
                    successor_signature="regular-file" if states["successor_state"] else None,
                    **states,
                )

    def _states(self, path: str, outcome: str, held: Holdings, mode: DatasetMode) -> dict[str, Any]:
        """The fields that say which versions there were, and what became of the new one."""
        was, now = (self._began or {}).get(path), held.get(path)
        is_new, is_back = mode is DatasetMode.CREATE, was and now and was.version == now.version
        if outcome != "failed":
            result = Outcome(outcome)
        elif is_new:
            result = Outcome.PRE_RUN_RESTORED if os.path.lexists(path) else Outcome.ABSENT_RESTORED
        else:
            result = Outcome.ROLLED_BACK if is_back else Outcome.UNTRUSTED
        old, new = None if is_new else was, now if result is Outcome.COMMITTED else None
        return {
            "predecessor_state": old and old.version,
            "predecessor_fingerprint": old and old.version,
            "predecessor_snapshot": old and old.snapshot,
            "successor_state": new.version if new else "",
            "successor_fingerprint": new and new.version,
            "successor_snapshot": new and new.snapshot,
            "outcome": result,
            "restored_state": old.version if old and result is Outcome.ROLLED_BACK else None,
        }


def _write(record: attempts.DatasetLifecycleAttempt) -> None:
    """Whole or not at all. A run that can keep no record has said so already."""
    path = attempts.dataset_attempt_path(record.workspace, record.attempt_id)
    draft = path.with_suffix(".tmp")
    with suppress(OSError, ValueError):
        path.parent.mkdir(exist_ok=True)
        draft.write_text(record.model_dump_json())
        draft.replace(path)
