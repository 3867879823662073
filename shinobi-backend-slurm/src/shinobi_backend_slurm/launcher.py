"""Steps as Slurm jobs."""

import json
import os
import re
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from shinobi.backends import Exit, Job
from shinobi.clusters import CommandError, LinkingLauncher, Links, Script, Ticket, patiently
from shinobi.events import Usage
from shinobi.exceptions import BackendError
from shinobi.plan.overrides import step_pattern
from shinobi_backend_slurm import cluster
from shinobi_backend_slurm.cluster import Row, SlurmSite
from shinobi_backend_slurm.directives import Request, arguments_of, request_of, script_text
from shinobi_backend_slurm.settings import SlurmConfig
from shinobi_backend_slurm.submitting import FullError, Submitter, dependency_options

_RUNNER = os.path.join(os.path.dirname(__file__), "runner.py")
# Reasons for waiting that time alone won't mend.
_STUCK = re.compile(r"Partition(Config|\w+Limit)|BadConstraints|Invalid|[Hh]eld|PerJob")
# The id of a job that sbatch may or may not have taken.
_UNSURE = "?"
# Seconds for which a job may be unknown to Slurm, at a site that caches squeue's answers.
_UNSEEN = 120
# How often a controller that is there, but slow, is asked before a run is refused.
_BUSY_TRIES = 6


class _Batch(NamedTuple):
    name: str
    request: Request
    tickets: Sequence[Ticket]


class SlurmLauncher(LinkingLauncher):
    """Steps that are ready together, and ask for the same, go in one job array."""

    name = "slurm"
    image_runtime = "apptainer"
    site: SlurmSite

    def __init__(self) -> None:
        super().__init__()
        self._batches = count(1)
        self._unsure: list[_Batch] = []
        #: When each job was last known to Slurm.
        self._seen: dict[Ticket, float] = {}
        self._requeued: set[Ticket] = set()

    @cached_property
    def config(self) -> SlurmConfig:
        return self.settings.section(SlurmConfig)

    @cached_property
    def _submitter(self) -> Submitter:
        return Submitter(self.site)

    def find_site(self) -> SlurmSite:
        return SlurmSite.here(self.token)

    def check(self) -> str:
        for tries_left in reversed(range(_BUSY_TRIES)):
            try:
                name = self.site.address["cluster"]
                break
            except CommandError as error:
                if not (tries_left and "Socket timed out" in str(error)):
                    raise
        return f"cluster {name}, slurm {cluster.configuration()['SLURM_VERSION']}"

    def software(self) -> str:
        return "\n".join(self.config.setup)

    def review(self, steps: Sequence[str]) -> None:
        # The settings serve other recipes too, so only a near miss is worth a word.
        words = {word for step in steps for word in re.findall(r"[^.\[\]]+", step)}
        for glob in self.config.steps:
            if not any(map(step_pattern(glob).fullmatch, steps)):
                if near := get_close_matches(glob.rpartition(".")[2], words, n=1, cutoff=0.75):
                    self.warn(f"slurm.steps: {glob!r} names no step here; is it for {near[0]!r}?")

    def request(self, job: Job) -> Request:
        return request_of(job, self.config)

    def longest_array(self) -> int:
        settings = cluster.configuration()
        tasks = re.findall(r"max_array_tasks=(\d+)", settings.get("SchedulerParameters", ""))
        return max(min(map(int, [settings["MaxArraySize"], *tasks])), 1)

    def job_id(self, array: str, index: int) -> str:
        return f"{array}_{index}"

    def own_job(self) -> str | None:
        if index := os.environ.get("SLURM_ARRAY_TASK_ID"):
            return self.job_id(os.environ["SLURM_ARRAY_JOB_ID"], int(index))
        return os.environ.get("SLURM_JOB_ID")

    def _name(self, label: str, number: int) -> str:
        return f"{_plain(label)}@{self.token}.{number}"

    def start(self, tickets: Sequence[Ticket]) -> None:
        alike: dict[Request, list[Ticket]] = defaultdict(list)
        for ticket in tickets:
            try:
                alike[self.request(ticket.job)].append(ticket)
            except BackendError as error:
                ticket.outcome = error
        for request, waiting in alike.items():
            size = self.longest_array()
            while some := waiting[:size]:
                name = self._name(some[0].job.label, next(self._batches))
                try:
                    self._send(_Batch(name, request, some))
                    del waiting[:size]
                except FullError as error:
                    if not (size := len(some) // 2):
                        return self.warn_once("full", f"waiting for room in the queue: {error}")
        return None

    def _send(self, batch: _Batch) -> None:
        for ticket in batch.tickets:
            fields = {name: getattr(ticket.job, name) for name in ("argv", "cwd", "stop")}
            Path(f"{ticket.stem}.job").write_text(json.dumps(fields | {"env": {**ticket.job.env}}))
            ticket.id = _UNSURE
        runner = shlex.join([self.config.python or sys.executable, "-IS", _RUNNER])
        command = [
            f"stems=({' '.join(os.path.basename(ticket.stem) for ticket in batch.tickets)})",
            f'exec {runner} {shlex.quote(self.spool)}/"${{stems[${{SLURM_ARRAY_TASK_ID:-0}}]}}"',
        ]
        request = (*_header(batch.name, len(batch.tickets), self.spool), *batch.request)
        text = script_text(request, self.config, command)
        try:
            job = self._submitter.submit(batch.name, text, arguments_of(request))
        except CommandError:
            self._unsure.append(batch)
            raise
        except BackendError as error:
            for ticket in batch.tickets:
                ticket.id, ticket.outcome = None, None if type(error) is FullError else error
            if type(error) is FullError:
                raise
            return
        for index, ticket in enumerate(batch.tickets):
            ticket.id = self.job_id(job, index) if len(batch.tickets) > 1 else job
            self._seen[ticket] = time.monotonic()
        first, others = batch.tickets[0].job.label, len(batch.tickets) - 1
        self.tell(f"Slurm job {job}: {first}" + f" and {others} more" * bool(others))

    def stop(self, tickets: Sequence[Ticket]) -> None:
        cluster.cancel([ticket.id for ticket in tickets if ticket.id and ticket.id != _UNSURE])

    def poll(self, tickets: Sequence[Ticket]) -> None:
        while self._unsure:
            with suppress(FullError):
                self._send(self._unsure.pop())
        rows, now = self.site.rows(), time.monotonic()
        known = [(ticket.id, ticket) for ticket in tickets if ticket.id and not ticket.outcome]
        if gone := [job for job, ticket in known if job not in rows and not ticket.cancelled]:
            rows = cluster.accounted(gone) | rows
        live = {row.purpose: row.id for row in rows.values() if not row.is_over}
        for job, ticket in known:
            row = rows.get(job)
            if row and not row.is_over:
                self._seen[ticket] = now
                self._watch(ticket, row)
            elif row and row.purpose in live:
                # Slurm took a submission after we had given it up, and that job may be writing.
                cluster.cancel([live[row.purpose]])
                if _left(ticket).get("requeued"):
                    self._requeued.add(ticket)
            elif row or ticket.cancelled or now > self._seen[ticket] + _UNSEEN or _left(ticket):
                ticket.outcome = self._exit(ticket, job, row)
                del self._seen[ticket]

    def _watch(self, ticket: Ticket, row: Row) -> None:
        if row.state == "PENDING" and _STUCK.search(row.reason):
            problem = f"Slurm job {row.id} of step {ticket.job.label!r} can't start: {row.reason}"
            self.warn_once(row.reason, f"{problem}; mend it with scontrol, or stop the run")
        # It would refuse to run again, so there is no use in waiting for its turn.
        if row.restarts and row.state == "PENDING" and os.path.exists(f"{ticket.stem}.stdout"):
            if not ticket.cancelled:
                self._requeued.add(ticket)
                ticket.cancelled = True

    def _exit(self, ticket: Ticket, job: str, row: Row | None) -> Exit:
        left = _left(ticket)
        ended = row.exit() if row else Exit(left.get("returncode", 1), job=job)
        if ticket in self._requeued or left.get("requeued"):
            why = f"Slurm requeued job {job}"
            return ended._replace(returncode=1, reason=why, state="REQUEUED", mishap="requeue")
        if ticket.cancelled and not row:
            ended = ended._replace(returncode=-15)
        output = Path(self.spool, f"{job}.out")
        with suppress(OSError):
            if ended.returncode and ticket.sink:
                ticket.pass_on_output()
                ticket.sink("stderr", output.read_bytes())
            output.unlink()
        reason = ended.reason or left.get("problem")
        if ended.returncode and not (left or reason):
            reason = (
                f"Slurm job {job} ended without running it to its end; check that the node sees"
                f" {os.getcwd()} and {self.config.python or sys.executable}"
            )
        returncode = ended.returncode and (left.get("returncode") or ended.returncode)
        used = Usage(*left["used"]) if "used" in left else None
        return ended._replace(returncode=returncode, reason=reason, used=used)

    def write(self, script: Script, directory: str) -> str:
        index = '"$SLURM_ARRAY_TASK_ID"' if len(script.jobs) > 1 else "0"
        argv = [self.config.python or script.argv[0], *script.argv[1:]]
        command = [f"exec {shlex.join(argv)} {index}"]
        request = self._request_for(script)
        path = f"{directory}/{script.number:04}-{_plain(script.name)}.sbatch"
        Path(path).write_bytes(
            os.fsencode(script_text(request, self.config, command, script.remarks))
        )
        return path

    def _request_for(self, script: Script) -> Request:
        header = _header(self._name(script.name, script.number), len(script.jobs), script.output)
        always = ("open-mode", "append"), ("kill-on-invalid-dep", "yes")
        return *header, *always, *request_of(script.jobs[0] if script.jobs else None, self.config)

    def link(self, script: Script, path: str, links: Links) -> str:
        arguments = [*dependency_options(links), *arguments_of(self._request_for(script)), path]
        submit = partial(self._submitter.submit, self._name(script.name, script.number), "")
        return patiently(partial(submit, arguments), self.config.poll_seconds)

    def endings(self, jobs: Collection[str]) -> dict[str, Exit]:
        rows = self.site.rows()
        rows = cluster.accounted([job for job in jobs if job not in rows]) | rows
        return {job: rows[job].exit() for job in jobs if job in rows and rows[job].is_over}


def _header(name: str, jobs: int, output: str) -> Request:
    array = [("array", f"0-{jobs - 1}")] * (jobs > 1)
    # Slurm fills in each % of the whole path, and none in a path that has a backslash.
    pattern = f"{os.path.abspath(output).replace('%', '%%')}/{'%A_%a' if array else '%j'}.out"
    return ("job-name", name), ("output", os.devnull if "\\" in pattern else pattern), *array


def _plain(label: str) -> str:
    """A step's name, as safe in a job's or a file's."""
    return re.sub(r"[^\w.-]", "_", re.sub(r"\[\d+\]", "", label), flags=re.ASCII)[:80]


def _left(ticket: Ticket) -> dict[str, Any]:
    """What the runner has said of the command's end."""
    with suppress(FileNotFoundError):
        return dict(json.loads(Path(f"{ticket.stem}.exit").read_bytes()))
    return {}
