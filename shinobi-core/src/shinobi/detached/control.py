"""Submitting what can be, and ending the run when nothing more can."""

import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from shinobi.backends import Exit, Job
from shinobi.clusters import Links, Script, patiently
from shinobi.detached.linking import Placed, Stage, ids_of
from shinobi.detached.replay import Replay
from shinobi.engine.jobs import job_for
from shinobi.exceptions import BackendError, CabRunError, ShinobiError, shortlist
from shinobi.plan import State, Task
from shinobi.policies import command_line
from shinobi.rerun.choices import Role
from shinobi.rerun.holdings import sweep_containers
from shinobi.resources import Resources
from shinobi.schema.annotations import values_of
from shinobi.store.aside import undo_dead_run
from shinobi.store.claims import withdraw
from shinobi.store.records import without_indexes
from shinobi.store.runs import end_run

# A control job that starts too early submits another, so it need not name more than these.
_MOST_LINKS = 500


class Control:
    """One process at a time has this part: the submitter, and then each control job."""

    def __init__(self, replay: Replay, script: int = 0, *, preview: bool = False) -> None:
        self._replay, self._script, self._preview = replay, script, preview
        self._run, self._launcher, self._submission = replay.run, replay.launcher, replay.submission
        self._ledger = replay.submission.ledger(writable=not preview)
        rows = self._ledger.sections["jobs"].items()
        self._placed = {name: Placed(*row) for name, row in rows}
        #: The reports of the steps that have failed for good.
        self._problems: dict[str, str] = dict(self._ledger.sections["problems"])
        #: The scripts that this process has written.
        self.written: list[tuple[str, Script, str]] = []
        self.stage: Stage | None = None

    def is_superseded(self) -> bool:
        """After a requeue there may be two, which would wait for each other for ever."""
        return self._script not in self._ledger.sections["count"]["controls"]

    def live(self) -> Mapping[str, str]:
        """The run's other jobs."""
        launcher = self._launcher
        # To find the site is a query too.
        jobs = patiently(lambda: launcher.site.live(), launcher.config.poll_seconds)
        return {job: state for job, state in jobs.items() if job != launcher.own_job()}

    def advance(self, live: Mapping[str, str]) -> bool:
        """Submit the next stage, and a control job after it. False if the run is over."""
        replay = self._replay
        if self._placed and not live:
            self._review()
        flying = {name for name, placed in self._placed.items() if placed.job in live}
        barred = self._problems.keys() | (self._placed.keys() - flying)

        def is_barred(task: Task) -> bool:
            return task.name in barred or replay.session.selection.role(task) is Role.OMITTED

        self.stage = stage = Stage(replay.plan, flying, is_barred, self._request)
        if not (stage.groups or live):
            return False
        size = 1000 if self._preview else self._launcher.longest_array()
        room, new = self._room() - len(live), []
        for group in stage.groups:
            for start in range(0, min(len(group), room), size):
                self._run.interrupts.check()
                new.append(self._submit_tasks(stage, group[start : min(start + size, room)]))
            room -= len(group)
        if stage.groups and room < 0:
            remark = "Submits more steps, now that there is room."
            self._submit("link", [], remark, Links(ended=[*live, *new][-_MOST_LINKS:]))
        elif stage.unsettled and stage.awaited:
            awaited = ids_of([self._placed[task.name] for task in stage.awaited])
            remark = f"Submits what comes from step {stage.unsettled.name} on, once that is known."
            self._submit("link", [], remark, Links(ended=awaited[-_MOST_LINKS:]))
        else:
            remark = "Runs whatever happened: rolls back a lost job, and gives up the claims."
            self._submit("finish", [], remark, Links(ended=[*live, *new][-_MOST_LINKS:]))
        return True

    def _room(self) -> int:
        """There is no cap by default, since only nodes that can submit could go on from one."""
        config = self._launcher.config
        is_capped = "max_jobs" in config.model_fields_set and not self._preview
        return config.max_jobs if is_capped else sys.maxsize

    def _job(self, task: Task) -> Job:
        job = job_for(self._replay.call, task, [])
        if retried := self._ledger.sections["retries"].get(task.name):
            return job._replace(
                mishaps=retried[0], resources=retried[1] and Resources(**retried[1])
            )
        return job

    def _request(self, task: Task) -> Any:
        return self._launcher.request(self._job(task))

    def _submit_tasks(self, stage: Stage, tasks: list[Task]) -> str:
        first = tasks[0]
        awaited = sorted({without_indexes(t.name) for front in stage.waits[first] for t in front})
        remark = f"Runs after {shortlist(awaited, 8)}." if awaited else "Waits for no other step."
        array = self._submit(first.name, tasks, remark, stage.links(tasks, self._placed))
        for index, task in enumerate(tasks):
            job = self._launcher.job_id(array, index) if len(tasks) > 1 else array
            self._placed[task.name] = Placed(job, array, index, len(tasks))
        self._ledger.update(jobs={task.name: self._placed[task.name] for task in tasks})
        return array

    def _submit(self, name: str, tasks: list[Task], remark: str, links: Links) -> str:
        submission, jobs = self._submission, [self._job(task) for task in tasks]
        # Counted first, since a control job that is requeued must not use a number again.
        number = self._ledger.sections["count"].get("scripts", 0) + 1
        controls = {} if tasks else {"controls": [self._script, number]}
        self._ledger.update(count={"scripts": number, **controls})
        rows = [
            {
                "name": t.name,
                "position": t.position,
                "resources": j.mishaps and j.resources and vars(j.resources),
            }
            for t, j in zip(tasks, jobs, strict=True)
        ]
        submission.save("jobs", str(number), {"tasks": rows})
        argv = [sys.executable, "-Pm", "shinobi.cli.job", submission.run, str(number)]
        remarks = [*_about(self._replay, tasks), remark]
        script = Script(number, name, jobs, argv, remarks, submission.output)
        path = self._launcher.write(script, submission.scripts)
        job = str(number) if self._preview else self._launcher.link(script, path, links)
        self.written.append((path, script, job))
        return job

    def _review(self) -> None:
        """No job is left. Find out what became of those that had their turn and gave no result."""
        due = [task for task in self._replay.open if task.name in self._placed]
        jobs = [self._placed[task.name].job for task in due]
        endings = patiently(
            lambda: self._launcher.endings(jobs), self._launcher.config.poll_seconds
        )
        results = {task: self._submission.load("results", task.name) for task in due}
        has_run = {t for t in due if results[t] or self._submission.load("begun", t.name)}
        for task, job in zip(due, jobs, strict=True):
            ended = endings.get(job) or Exit(
                1, f"job {job} is gone, and no record says why", job=job
            )
            # One that shares an array with a step that failed may be cancelled for that alone.
            is_bystander = task not in has_run and ended.state in ("CANCELLED", None) and has_run
            if not (results[task].get("postponed") or is_bystander or self._retry(task, ended)):
                self._problems[task.name] = self._report(task, ended, results[task].get("problem"))
                continue
            self._submission.drop("results", task.name)
        self._ledger.update(jobs=dict.fromkeys(self._placed), problems=self._problems)
        self._placed = {}

    def _retry(self, task: Task, ended: Exit) -> bool:
        if again := self._launcher.retry(self._job(task), ended):
            resources = again.resources and vars(again.resources)
            self._ledger.update(retries={task.name: [again.mishaps, resources]})
            self._run.warn(f"step {task.name!r} is tried again: {ended.reason}")
        return bool(again)

    def _report(self, task: Task, ended: Exit, problem: str | None) -> str:
        if problem and not ended.reason:
            return problem
        said = self._submission.last_words
        why = ended.reason or f"job {ended.job} ended early; {said(ended.job)}"
        self._run.recorder.lost(task.name, f"step {task.name!r} failed: {why}", ended)
        return "\n".join(filter(None, [f"step {task.name!r} failed: {why}", problem]))

    def wait(self) -> None:
        """For a control job that can't submit: stay until the others have ended."""
        while self.live():
            self._run.interrupts.check()
            time.sleep(self._launcher.config.poll_seconds)

    def conclude(self, problem: BackendError | None = None) -> None:
        """No job is left: put right what lost ones left, and end the run. Raises if it failed."""
        replay, run = self._replay, self._run
        session, end = replay.session, replay.plan.root.end
        problems = [*self._problems.values(), *(str(e) for _, e in replay.progress.failures)]
        problems += [str(problem)] if problem else []
        if not problems and end.state is not State.DONE and not session.choices.selects:
            problems.append(f"the run of {session.target!r} stalled; please report this")
        try:
            self._recover()
            if not problems:
                session.settle()
        except ShinobiError as error:
            problems.append(str(error))
        session.close(complete=not problems and end.state is State.DONE)
        withdraw(run.id, {run.workspace, *replay.claimed})
        status, report = "failed" if problems else "ok", "\n".join(problems[:5]) or None
        if run.keeps_manifest:
            from shinobi.engine.provenance import write_manifest

            run.calls.append((replay.call, replay.plan.tasks()))
            write_manifest(replay.call, replay.order.origin, replay.order.inputs, status)
        run.recorder.outcome(values_of(end.result.outputs) if end.result else {}, report)
        end_run(run.id, status)
        self._submission.tidy()
        if report:
            raise CabRunError(report)

    def _recover(self) -> None:
        replay, run = self._replay, self._run
        # A container that a daemon runs outlives its job.
        sweep_containers(run.workspace)
        for task in replay.open:
            replay.adopt_states(self._submission.load("begun", task.name))
        for notice in undo_dead_run(run.workspace, run.id):
            run.warn(notice)
        for path in list(replay.session.carried):
            if (chain := replay.session.chain(path, False)).edited_from:
                chain.note_edit_during_run(was_there=chain.cursor == chain.edited_from)


def _about(replay: Replay, tasks: list[Task]) -> Iterator[str]:
    yield f"Part of run {replay.run.id} of {replay.order.origin}."
    for index, task in enumerate(tasks):
        is_known = task.traits.cab and task.inputs.model is not None
        command = (
            command_line(task.argv, task.traits.cab.env) if is_known and task.traits.cab else ""
        )
        yield (
            (f"{index}: " if len(tasks) > 1 else "")
            + f"step {task.name}"
            + (command and f": {command[:1000]}")
        )
