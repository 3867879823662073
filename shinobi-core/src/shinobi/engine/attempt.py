"""One task while it runs: its output, its events and the report of its failure."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from shinobi import events
from shinobi.backends import Exit
from shinobi.backends.capture import Capture
from shinobi.backends.pairing import Decoder
from shinobi.engine.run import Call
from shinobi.exceptions import ShinobiError, StepError, Terminated
from shinobi.plan import Task
from shinobi.rerun.transaction import Transaction
from shinobi.results import StepResult
from shinobi.wranglers import Findings, Wrangler

if TYPE_CHECKING:
    from shinobi.engine.strict import Supervision
    from shinobi.rerun.sandbox import Sandbox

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
        #: Why it runs, if the run reuses steps.
        self.reason: str | None = None
        #: What was undone after a failure.
        self.notes: list[str] = []
        self.transaction: Transaction | None = None
        self.sandbox: Sandbox | None = None
        #: How its job ended.
        self.exit: Exit | None = None
        #: For a step with strict datasets: what holds it to its contract, and what it may mount.
        self.supervision: Supervision | None = None
        self.dataset_plan: Any = None
        self._streams: dict[events.Stream, _Stream] = {}
        self._last = b""
        self._is_announced = False
        self._began = time.monotonic()
        self._calls: Counter[str] | None = None

    def begin(self, command: str) -> None:
        """Note that `command` is about to run. `announce` must follow before any output."""
        self.command, self._began = command, time.monotonic()

    def announce(self) -> None:
        """Tell the journal and the listeners, once. A tool can be starting up meanwhile."""
        if self.command and not self._is_announced:
            run, name, self._is_announced = self.run, self.task.name, True
            self.log = run.log_path(name)
            run.recorder.started(self.task, self.transaction, self.command, self.reason)
            run.emit(events.StepStarted(run.id, name, self.command, self.log, self.reason))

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
        if supervision := self.supervision:
            self.supervision = None
            supervision.end(status, problem)
        transaction, ended = self.transaction, self.exit
        if ended and ended.seconds is not None:
            seconds = ended.seconds
        made, changed = transaction.written() if transaction and status == "ok" else ((), ())
        job = (ended.returncode, ended.used, ended.job, ended.host) if ended else ()
        end = events.StepFinished(run.id, task.name, status, seconds, problem, made, changed, *job)
        run.recorder.ended(task, transaction, end, transaction.concluded if transaction else None)
        run.emit(end)
        if self.sandbox and status == "ok":
            self.sandbox.remove()
        if status == "interrupted":
            for note in self.notes:
                run.warn(note)

    def headline(self) -> str:
        """How the report of a failure begins."""
        outer = self.task.group
        while outer is not None and outer.group is not None:
            outer = outer.group
        inside = f" in recipe {outer.scope.name!r}" if outer and not outer.ref.scatter else ""
        return f"step {self.task.name!r}{inside} failed"

    def failed(self, result: StepResult) -> StepResult:
        """End with a result that is a failure, and complete its report."""
        report = result.failure_report or f"{self.headline()} (returncode {result.returncode})"
        self.end("failed", report.partition("\n")[0])
        result.failure_report = self._with_details(report)
        return result

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """End with any error, and give it the details of a step's failure."""
        try:
            yield
        except (KeyboardInterrupt, Terminated):
            self.end("interrupted")
            raise
        except Exception as error:
            self.end("failed", str(error).partition("\n")[0] or type(error).__name__)
            if isinstance(error, ShinobiError):
                raise self._explained(error) from error.__cause__
            if self.task.group is None:
                raise
            raise self._explained(StepError(f"{type(error).__name__}: {error}")) from error

    def _explained(self, error: ShinobiError) -> ShinobiError:
        """`error`, as the whole report of this step's failure."""
        # Not through its constructor, which may take other arguments.
        report = type(error).__new__(type(error))
        vars(report).update(vars(error))
        report.args = (self._with_details(f"{self.headline()}: {error}"),)
        return report

    def _with_details(self, report: str) -> str:
        notes = list(self.notes)
        if self.sandbox:
            notes.append(f"its sandbox is kept: {self.sandbox.path}")
        # A failure in a call that the step's function made has details already.
        details = "" if "\n  log: " in report else self.details()
        return report + details + "".join(f"\n  {note}" for note in notes)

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
