"""A backend that is a runtime on a launcher."""

import os
from codecs import getincrementaldecoder
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from shinobi.backends.capture import Capture
from shinobi.backends.jobs import Backend, Exit, Job, Launcher, Runtime, Sink
from shinobi.backends.waiting import finish
from shinobi.echo import echo
from shinobi.events import Stream
from shinobi.results import BackendRun
from shinobi.schema.scope import Cab

STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")
Decoder = partial(getincrementaldecoder("utf-8"), errors="replace")


class PairedBackend(Backend):
    """Runs jobs in `runtime_class`, on `launcher_class`. The registry makes its subclasses."""

    runtime_class: ClassVar[type[Runtime]]
    launcher_class: ClassVar[type[Launcher]]

    def __init__(self, **options: Any) -> None:
        self.runtime = self.runtime_class(**options)
        self.launcher = self.launcher_class()

    async def execute(
        self, job: Job, sink: Sink, started: Callable[[Callable[[], None]], None] | None = None
    ) -> Exit:
        """Run `job` to its end. `started` is given a function that cancels it."""
        ended = None
        try:
            handle = self.launcher.submit(self.runtime.wrap(job))
            try:
                if started:
                    started(partial(self.launcher.cancel, handle))
                ended = await self.launcher.outcome(handle, sink)
            except BaseException:
                self.launcher.cancel(handle)
                raise
        finally:
            self.runtime.cleanup(job, ended)
        reason = self.runtime.explain(job, ended.returncode) if ended.returncode else None
        if (used := self.runtime.usage(job, ended.used)) is not ended.used:
            ended = ended._replace(used=used)
        # A scheduler's own account of the end comes before the runtime's guess.
        is_explained = ended.reason and ended.state
        return ended._replace(reason=reason) if reason and not is_explained else ended

    def run(
        self,
        cab: Cab,
        argv: list[str],
        inputs: dict[str, Any],
        *,
        label: str = "",
        stream: bool = True,
        pin: bool = False,
        cwd: str | None = None,
        dataset_plan: Any = None,
    ) -> BackendRun:
        job, log = Job.of(cab, argv, label, cwd), self.runtime.settings.log
        if "images" in self.runtime.capabilities:
            from shinobi.backends.mounts import mounts_for

            mounts = mounts_for(cab, inputs, os.path.abspath(cwd or "."), (), dataset_plan)
            job = job._replace(mounts=mounts)
        kept = {name: Capture(log.capture_head_lines, log.capture_tail_lines) for name in STREAMS}
        decoders = {name: Decoder() for name in STREAMS}

        def sink(name: Stream, data: bytes) -> None:
            kept[name].write(data)
            if stream:
                echo(job.label, name, decoders[name].decode(data))

        ended = finish(self.execute(job, sink))
        (stdout, out_dropped), (stderr, err_dropped) = (each.result() for each in kept.values())
        return BackendRun(
            ended.returncode,
            stdout,
            stderr,
            stdout_dropped=out_dropped,
            stderr_dropped=err_dropped,
            reason=ended.reason,
            **self.runtime.details(job),
        )
