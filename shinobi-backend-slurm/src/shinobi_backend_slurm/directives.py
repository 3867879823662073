"""What a job asks of Slurm, and the text of its script."""

import math
import os
import shlex
from collections.abc import Iterable

from shinobi.backends import Job
from shinobi.exceptions import BackendError
from shinobi.plan.overrides import step_pattern
from shinobi.resources import Resources
from shinobi_backend_slurm.settings import Options, SlurmConfig, options_from

Request = tuple[tuple[str, str], ...]
# sbatch would let these beat every script's own directives, so here they are only defaults.
_FROM_ENVIRONMENT = {
    "account": "SBATCH_ACCOUNT",
    "constraint": "SBATCH_CONSTRAINT",
    "partition": "SBATCH_PARTITION",
    "qos": "SBATCH_QOS",
    "reservation": "SBATCH_RESERVATION",
    "time": "SBATCH_TIMELIMIT",
    "wckey": "SBATCH_WCKEY",
}
# Of each group, Slurm takes only one.
_RIVALS = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"gres", "gpus", "gpus-per-node"})
# What Stimela 2 has beside its options.
_STIMELA = ("enable", "srun_path", "srun_opts", "srun_opts_build", "build_local", "validate")


def request_of(job: Job | None, config: SlurmConfig) -> Request:
    """The options of a step's job; with None, of one that links or ends a run."""
    general = {key: vars(config)[key] for key in ("partition", "account", "qos", "time")}
    inherited = {
        k: os.getenv(name) or os.getenv(f"_{name}") for k, name in _FROM_ENVIRONMENT.items()
    }
    layers = [
        {key: value for key, value in (*inherited.items(), *general.items()) if value},
        options_from(config.options),
        *(_of_step(job, config) if job else [options_from(config.control)]),
    ]
    options: Options = {}
    for layer in layers:
        for rivals in _RIVALS:
            if not rivals.isdisjoint(layer):
                options |= dict.fromkeys(rivals.intersection(options))
        options |= layer
    return tuple((name, value) for name, value in options.items() if value is not None)


def _of_step(job: Job, config: SlurmConfig) -> Iterable[Options]:
    resources, own = job.resources or Resources.model_construct(), job.settings.get("slurm", {})
    memory: Options = {"mem": f"{math.ceil(resources.memory / 2**20)}M"} if resources.memory else {}
    yield memory
    if resources.cpus == "all":
        yield {"exclusive": ""}
    elif resources.cpus:
        yield {"cpus-per-task": str(math.ceil(resources.cpus))}
    if resources.gpus:
        yield {"gres": f"gpu:{resources.gpus}"}
    try:
        plain = {key: value for key, value in own.items() if key not in _STIMELA}
        yield options_from({**own.get("srun_opts", {}), **plain})
    except ValueError as error:
        raise BackendError(f"in its backend_settings for slurm, {error}") from None
    for glob, options in config.steps.items():
        if step_pattern(glob).fullmatch(job.label):
            yield options_from(options)
    if "out_of_memory" in job.mishaps:
        yield memory


def _option(name: str, value: str) -> str:
    return f"--{name}={value}" if value else f"--{name}"


def arguments_of(request: Request) -> list[str]:
    """The options that no #SBATCH line can hold, for sbatch's command line."""
    return [_option(name, value) for name, value in request if not value.isprintable()]


def script_text(
    request: Request, config: SlurmConfig, command: Iterable[str], remarks: Iterable[str] = ()
) -> str:
    """A script that runs the shell's lines `command` in this directory."""
    lines = ["#!/bin/bash", *(f"# {' '.join(remark.splitlines())}" for remark in remarks)]
    for name, value in request:
        if value.isprintable():
            # sbatch has quoting of its own, in which a backslash works anywhere.
            escaped = value.replace("\\", "\\\\").replace('"', '\\"')
            is_plain = shlex.quote(value) == value or not value
            lines.append("#SBATCH " + _option(name, value if is_plain else f'"{escaped}"'))
    lines += ["", "set -e", *config.setup, f"cd {shlex.quote(os.getcwd())}", *command]
    return "\n".join(lines) + "\n"
