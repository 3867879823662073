"""One task while it runs: its output, its events and the report of its failure."""

import os
import re
import time
from collections import Counter
from contextvars import ContextVar

from shinobi import events
from shinobi.backends.capture import Capture
from shinobi.backends.pairing import Decoder
from shinobi.engine.run import Call
from shinobi.plan import Mode, Task
from shinobi.wranglers import Findings, Wrangler

_LAST_LINES, _LAST_BYTES, _WIDTH = 12, 4096, 300
_ESCAPES = r"\x1b\[[0-9;?]*[A-Za-z]"


class _Stream:
    def __init__(self, attempt: "Attempt") -> None:
        log = attempt.run.settings.log
        self.decoder = Decoder()
        self.capture = Capture(log.capture_head_lines, log.capture_tail_lines)
        rules = attempt.task.traits.rules if attempt.task.traits.cab else []
        self.wrangler = Wrangler(rules, attempt.findings) if rules else None


class Attempt:
    """The live side of a task."""

    def __init__(self, call: Call, task: Task) -> None:
        self.call, self.run, self.task = call, call.run, task
        self.findings = Findings()
        self.command: str | None = None
        self.log: str | None = None
        self.over = False
        self._streams: dict[events.Stream, _Stream] = {}
        self._last = b""
        self._began = time.monotonic()
        self._calls: Counter[str] | None = None

    def begin(self, command: str) -> None:
        """Record that `command` is about to run."""
        run, name = self.run, self.task.name
        self.command, self.log, self._began = command, run.log_path(name), time.monotonic()
        run.record({"type": "step-start", "step": name, "time": round(time.time(), 3)})
        run.emit(events.StepStarted(run.id, name, command, self.log))

    def write(self, name: events.Stream, data: bytes, shown: bool = False) -> None:
        """Take a block of output."""
        stream = self._streams.get(name) or self._streams.setdefault(name, _Stream(self))
        text = stream.decoder.decode(data)
        stream.capture.write(data)
        self._last = (self._last + data[-_LAST_BYTES:])[-_LAST_BYTES:]
        if stream.wrangler:
            text = stream.wrangler.feed(text)
        self.run.emit(events.StepOutput(self.run.id, self.task.name, name, data, text, shown))

    def note(self, text: str) -> None:
        """Add to the log alone."""
        data = text.encode(errors="replace")
        self.run.emit(events.StepOutput(self.run.id, self.task.name, "stderr", data, text, True))

    def captured(self, name: events.Stream) -> str:
        """What the result keeps of a stream, which has now ended."""
        if (stream := self._streams.get(name)) is None:
            return ""
        if stream.wrangler and (rest := stream.wrangler.close()):
            self.run.emit(events.StepOutput(self.run.id, self.task.name, name, b"", rest, False))
        return stream.capture.result()[0]

    def name_call(self, target: str) -> str:
        """A name for a call that this task's function makes. `target` is empty for its recipe."""
        self._calls = self._calls or Counter()
        self._calls[target] += 1
        name, count = self.task.name + (target and f".{target}"), self._calls[target]
        return name if count == 1 else f"{name}#{count}"

    def end(self, status: events.StepStatus, problem: str | None = None) -> None:
        """Record how it went."""
        run, task, seconds = self.run, self.task, time.monotonic() - self._began
        self.over = True
        record = {"type": "step-end", "step": task.name, "status": status}
        run.record({**record, "seconds": round(seconds, 3), "problem": problem})
        written: dict[Mode, list[str]] = {Mode.CREATE: [], Mode.CHANGE: []}
        for access in task.accesses if status == "ok" and not task.traits.driven else ():
            if access.mode in written and os.path.exists(access.path):
                written[access.mode].append(access.shown)
        made, changed = map(tuple, written.values())
        run.emit(events.StepFinished(run.id, task.name, status, seconds, problem, made, changed))

    def details(self) -> str:
        """The command line, the last lines and the log's path, to follow a failure's headline."""
        lines = [f"command: {self.command.removeprefix('# ')}"] if self.command else []
        text = re.sub(_ESCAPES, "", self._last.decode(errors="replace"))
        if last := [line for line in text.splitlines() if line.strip()][-_LAST_LINES:]:
            lines += ["last lines:", *(f"  {line[-_WIDTH:]}" for line in last)]
        if self.log:
            lines.append(f"log: {self.log}")
        return "".join(f"\n  {line}" for line in lines)


#: The attempt whose function is running in this thread.
current: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
