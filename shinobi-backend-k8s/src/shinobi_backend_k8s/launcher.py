"""Steps as Kubernetes Jobs."""

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from shinobi.backends import Exit, Job
from shinobi.backends.jobs import Mishap
from shinobi.clusters import ClusterLauncher, CommandError, Ticket
from shinobi.events import Usage
from shinobi.exceptions import BackendError
from shinobi_backend_k8s.cluster import KubernetesSite, Object, has_ended, step_of
from shinobi_backend_k8s.manifests import STOPPED, manifest_of, name_of, script_of
from shinobi_backend_k8s.runtime import PodRuntime
from shinobi_backend_k8s.settings import KubernetesConfig

# Why a container may wait, that waiting won't mend.
_HOPELESS = re.compile(r"ImagePullBackOff|ErrImageNeverPull|InvalidImageName|CreateContainer")
_REFUSED = re.compile(r"(?i)invalid|forbidden|not ?found|unauthorized|badrequest|denied")
_FULL = re.compile(r"exceeded quota|status unknown for quota")


class _ProbingRuntime(PodRuntime):
    def probe(self, image: str) -> str:
        launcher = KubernetesLauncher()
        launcher.settings = self.settings
        is_fresh = self.settings.backend.images.pull == "newer" and not image.startswith(
            "localhost/"
        )
        settings = {"kubernetes": {"pull": "Always"}} if is_fresh else {}
        job = Job("image-check", ["true"], {}, "/", image, settings=settings)
        ended = launcher.follow(launcher.submit(job), lambda *_: None)
        if not launcher.image_id:
            raise BackendError(f"the image {image} can't be run: {ended.reason}")
        return launcher.image_id


class KubernetesLauncher(ClusterLauncher):
    """Each step is a Job with one pod, which is never started twice."""

    name = "kubernetes"
    only_runtime = _ProbingRuntime
    site: KubernetesSite

    def __init__(self) -> None:
        super().__init__()
        #: Jobs that the cluster has yet to be seen to have.
        self._unsure: dict[Ticket, Object] = {}
        #: What ends each ticket, once its Job and pod are gone.
        self._verdicts: dict[Ticket, Exit | BackendError] = {}
        self._waiting_since: dict[Ticket, float] = {}
        #: That of the pod which ended last.
        self.image_id = ""

    @cached_property
    def config(self) -> KubernetesConfig:
        return self.settings.section(KubernetesConfig)

    def find_site(self) -> KubernetesSite:
        site = KubernetesSite.here(self.config, self.token)
        try:
            site.objects()
        except CommandError as error:
            kind = BackendError if _REFUSED.search(str(error)) else CommandError
            raise kind(f"Kubernetes' Jobs and pods can't be listed: {error}") from None
        return site

    def check(self) -> str:
        return "context {context}, namespace {namespace}".format(**self.site.address)

    def start(self, tickets: Sequence[Ticket]) -> None:
        if self.config.user is not None or not self.settings.backend.run_as_host_user:
            os.chmod(self.spool, 0o770)
        manifests = {}
        for ticket in tickets:
            name = name_of(ticket.job, self.token, os.path.basename(ticket.stem))
            script = f"{ticket.stem}.job"
            try:
                manifests[ticket] = manifest_of(ticket.job, name, self.token, script, self.settings)
            except BackendError as error:
                ticket.outcome = error
                continue
            Path(script).write_bytes(script_of(ticket.job, ticket.stem))
            os.chmod(script, 0o640)
            ticket.id = name
        self._create(manifests)

    def _create(self, manifests: dict[Ticket, Object]) -> None:
        if not manifests:
            return
        self._unsure |= manifests
        listing = {"apiVersion": "v1", "kind": "List", "items": list(manifests.values())}
        try:
            self.site.kubectl("create", "--validate=false", "-f", "-", text=json.dumps(listing))
        except CommandError as error:
            if _FULL.search(str(error)):
                self.warn_once("full", f"waiting for room in the namespace: {error}")
                return
            if not _REFUSED.search(str(error)):
                raise
            for ticket in manifests:
                self._condemn(ticket, BackendError(f"Kubernetes refused its Job: {error}"))
        for ticket in manifests:
            del self._unsure[ticket]

    def _condemn(self, ticket: Ticket, verdict: Exit | BackendError) -> None:
        self._verdicts.setdefault(ticket, verdict)
        ticket.cancelled = True

    def stop(self, tickets: Sequence[Ticket]) -> None:
        self.site.delete([ticket.id for ticket in tickets if ticket.id])

    def poll(self, tickets: Sequence[Ticket]) -> None:
        objects = self.site.objects()
        jobs = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Job"}
        pods = {p["metadata"]["labels"]["job-name"]: p for p in objects if p["kind"] == "Pod"}
        is_moving = any(pod["status"].get("phase") == "Running" for pod in pods.values())
        over: dict[Ticket, Exit | BackendError] = {}
        lost = {t: m for t, m in self._unsure.items() if t.id not in jobs and not t.cancelled}
        self._unsure = dict(lost)
        for ticket in (each for each in tickets if each not in lost):
            job, pod = jobs.get(ticket.id), pods.get(ticket.id)
            if pod and has_ended(pod):
                over[ticket] = _exit_of(pod, ticket)
                self.image_id = step_of(pod).get("imageID", "")
            elif not pod and (not job or job["status"].keys() & {"failed", "succeeded"}):
                over[ticket] = _exit_without_pod(ticket)
            elif not ticket.cancelled and (not pod or pod["status"]["phase"] == "Pending"):
                self._watch(ticket, pod, is_moving)
        self.stop([ticket for ticket in over if ticket.id in jobs])
        for ticket, ended in over.items():
            ticket.outcome = self._verdicts.pop(ticket, ended)
            self._waiting_since.pop(ticket, None)
        self._create(lost)

    def _watch(self, ticket: Ticket, pod: Object | None, is_moving: bool) -> None:
        """Give up on a pod that can't start. Our own may be what it is waiting behind."""
        status, now = pod["status"] if pod else {}, time.monotonic()
        for container in status.get("containerStatuses", ()):
            if _HOPELESS.match(
                (waiting := container["state"].get("waiting", {})).get("reason", "")
            ):
                problem = f"{waiting['reason']}: {waiting.get('message', '')}"
                return self._condemn(
                    ticket, BackendError(f"a pod of {container['image']} can't start: {problem}")
                )
        if is_moving or ticket not in self._waiting_since:
            self._waiting_since[ticket] = now
        elif now > self._waiting_since[ticket] + self.config.pending_seconds:
            # With no complaint, it is just a large image that takes its time.
            self._waiting_since[ticket] = now
            if why := self._complaint(pod["metadata"]["name"] if pod else ticket.id, status):
                waited = f"kubernetes.pending_seconds ({self.config.pending_seconds:g})"
                self._condemn(ticket, BackendError(f"its pod didn't start within {waited}: {why}"))
        return None

    def _complaint(self, name: str | None, status: Object) -> str | None:
        found = [
            each for each in status.get("conditions", ()) if each.get("reason") == "Unschedulable"
        ]
        with suppress(CommandError):
            chosen = f"--field-selector=involvedObject.name={name},type=Warning"
            found = found or self.site.get("events", chosen)
        return f"{found[-1]['reason']}: {found[-1]['message']}" if found else None


def _exit_without_pod(ticket: Ticket) -> Exit:
    """A cluster may remove a pod that has ended before we ask about it."""
    with suppress(FileNotFoundError, ValueError):
        if (end := Path(f"{ticket.stem}.exit").read_text().split("\n")[0]) == STOPPED:
            return Exit(1, "its pod was evicted or deleted", job=ticket.id, mishap="preemption")
        return Exit(int(end), job=ticket.id)
    return Exit(1, "its pod was deleted", job=ticket.id, mishap="node_failure")


def _used(ticket: Ticket) -> Usage | None:
    """The shell's `times` ends with its children's user and system time."""
    with suppress(OSError):
        if times := re.findall(r"(\d+)m ?(\d+\.\d+)s", Path(f"{ticket.stem}.exit").read_text()):
            return Usage(round(sum(60 * int(m) + float(s) for m, s in times[-2:]), 3))
    return None


def _exit_of(pod: Object, ticket: Ticket) -> Exit:
    status = pod["status"]
    end = step_of(pod).get("state", {}).get("terminated", {})
    code = end.get("exitCode", 1)
    # The pod's own phase is also that of its sidecars.
    state, host = "Failed" if code else "Succeeded", pod["spec"].get("nodeName")
    ended = Exit(code, job=ticket.id, host=host, state=state, used=_used(ticket))
    upsets = [c for c in status.get("conditions", ()) if c["type"] == "DisruptionTarget"]
    if end.get("reason") == "OOMKilled":
        reason = "it ran out of memory (OOMKilled); ask for more"
        return ended._replace(returncode=code or 1, reason=reason, mishap="out_of_memory")
    if (code or status["phase"] == "Failed") and (upsets or status.get("reason")):
        why = (upsets or [status])[0]
        reason = f"its pod was stopped: {why['reason']}: {why.get('message', '')}"
        is_lost = why["reason"] in ("DeletionByTaintManager", "DeletionByPodGC")
        mishap: Mishap = "node_failure" if is_lost else "preemption"
        return ended._replace(returncode=code or 1, reason=reason, mishap=mishap)
    if code and not os.path.exists(f"{ticket.stem}.stdout"):
        advice = f"the image needs /bin/sh, and the node must see {os.getcwd()}"
        return ended._replace(
            reason=f"its pod couldn't begin ({end.get('message', '').strip()}); {advice}"
        )
    return ended
