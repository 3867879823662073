"""The Job of a step, and the script that its pod runs."""

import os
import re
import shlex
from pathlib import Path

from shinobi.backends import Job, Mount
from shinobi.config import Settings
from shinobi.exceptions import BackendError
from shinobi_backend_k8s.cluster import LABEL, Object
from shinobi_backend_k8s.settings import KubernetesConfig

# A Job's name is also a label of its pod, which holds 63 characters.
_LONGEST = 63
_GRACE_SECONDS = 5
#: What a pod that was told to stop leaves in place of its exit code.
STOPPED = "stopped"


def name_of(job: Job, token: str, number: str) -> str:
    """Begins with the step's."""
    end = f"-{token}-{number}"
    plain = re.sub(r"[^a-z0-9]+", "-", job.label.lower())[: _LONGEST - len(end)]
    return (plain.strip("-") or "step") + end


def script_of(job: Job, stem: str) -> bytes:
    """It keeps the two streams apart, and the environment out of the cluster's records."""
    path = shlex.quote(stem)
    lines = [
        # A second pod for the same Job finds the file there, and runs nothing.
        f"set -C; exec >{path}.stdout 2>{path}.stderr; set +C",
        # As process 1, this shell is the only one to get the signal.
        f"trap 'stopped={STOPPED}; kill -TERM -1; wait' TERM; stopped=",
        *(f"export {shlex.quote(f'{name}={value}')}" for name, value in job.env.items()),
        f"(cd {shlex.quote(job.cwd or '.')} && exec {shlex.join(job.argv)}) &",
        f"wait $!; code=$?; {{ echo ${{stopped:-$code}}; times; }} >{path}.exit; exit $code",
    ]
    return os.fsencode("\n".join(lines) + "\n")


def manifest_of(job: Job, name: str, token: str, script: str, settings: Settings) -> Object:
    """Raises BackendError if a path is on none of the volumes."""
    config = settings.section(KubernetesConfig)
    own = job.settings.get("kubernetes", {})
    pull = "Never" if settings.backend.images.pull == "never" else "IfNotPresent"
    spool = os.path.dirname(script)
    volumes, mounts = _volumes([*job.mounts, Mount(spool, spool, True)], config)
    container = {
        "name": "step",
        "image": job.image,
        "imagePullPolicy": own.get("pull", pull),
        # Kubernetes would take $(NAME) for a variable.
        "command": ["/bin/sh", script.replace("$", "$$")],
        "volumeMounts": mounts,
        "resources": _resources(job, config, settings.execution.enforce_resources != "never"),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    identity: Object = {"supplementalGroups": sorted({os.getgid(), *os.getgroups()})}
    if config.user is not None or settings.backend.run_as_host_user:
        user = os.getuid() if config.user is None else config.user
        identity |= {"runAsUser": user, "runAsGroup": os.getgid()}
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": _GRACE_SECONDS,
        "serviceAccountName": config.service_account,
        "automountServiceAccountToken": config.service_account is not None,
        "enableServiceLinks": False,
        "nodeSelector": config.node_selector | own.get("node_selector", {}),
        "imagePullSecrets": [{"name": secret} for secret in config.pull_secrets],
        "securityContext": identity,
        "containers": [container],
        "volumes": volumes,
    }
    labels = {LABEL: token, "app.kubernetes.io/managed-by": "shinobi"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "annotations": {"shinobi/step": job.label}},
        "spec": {"backoffLimit": 0, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }


def _resources(job: Job, config: KubernetesConfig, limited: bool) -> Object:
    if job.resources is None:
        return {}
    cpus, gpus = job.resources.enforceable_cpus, job.resources.gpus
    wanted = {"cpu": cpus and f"{max(round(cpus * 1000), 1)}m", "memory": job.resources.memory}
    requests = {name: str(amount) for name, amount in wanted.items() if amount}
    devices = {config.gpu_resource: str(gpus)} if gpus else {}
    return {"requests": requests, "limits": (requests if limited else {}) | devices}


def _volumes(wanted: list[Mount], config: KubernetesConfig) -> tuple[list[Object], list[Object]]:
    volumes: dict[str, Object] = {}
    mounts = []
    for mount in wanted:
        key, source, inside = _source(mount.source, config)
        volume = volumes.setdefault(key, {"name": f"data-{len(volumes)}", **source})
        place = {"name": volume["name"], "mountPath": mount.target, "subPath": inside}
        mounts.append(place | {"readOnly": not mount.writable})
    return list(volumes.values()), mounts


def _source(path: str, config: KubernetesConfig) -> tuple[str, Object, str]:
    """A key for the volume that holds `path`, its source, and the path within it."""
    if not config.claims:
        # With a type, one that is missing on the node is never made there.
        kind = "Directory" if os.path.isdir(path) else "File"
        return path, {"hostPath": {"path": path, "type": kind}}, ""
    roots = {Path(os.path.expanduser(root)).resolve(): to for root, to in config.claims.items()}
    for root in (Path(path), *Path(path).parents):
        if root in roots:
            claim, _, below = roots[root].partition("/")
            inside = str(Path(below, Path(path).relative_to(root)))
            source = {"persistentVolumeClaim": {"claimName": claim}}
            return claim, source, "" if inside == "." else inside
    raise BackendError(f"{path} is on none of kubernetes.claims; add the volume that holds it")
