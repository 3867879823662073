"""Running a step that is a Python function, in this process."""

import gc
import os
import sys
import traceback
from copy import copy
from typing import Any, NoReturn

from pydantic import BaseModel

from shinobi.backends.pairing import STREAMS
from shinobi.engine.attempt import Attempt
from shinobi.engine.context import Caller, ExecContext
from shinobi.engine.prints import acting_as
from shinobi.exceptions import DefinitionError, StepError, Terminated
from shinobi.plan import Task
from shinobi.results import StepResult
from shinobi.schema.validation import validate_outputs
from shinobi.tracebacks import user_traceback


def call_text(task: Task) -> str:
    """What stands for a function where a cab has its command line."""
    func = getattr(task.ref.func, "__wrapped__", task.ref.func)
    arguments = (f"{name}={_brief(value)}" for name, value in task.inputs.values.items())
    return f"# {getattr(func, '__name__', task.scope.name)}({', '.join(arguments)})"


def _brief(value: Any) -> str:
    text = " ".join(repr(str(value) if hasattr(value, "__fspath__") else value).splitlines())
    return text if len(text) <= 200 else f"{text[:200]}..."


def run_function(attempt: Attempt, inputs: BaseModel, caller: Caller) -> StepResult:
    """Call the function of a pystep, or the one that is in charge of a scope."""
    task = attempt.task
    context = ExecContext(attempt, inputs, caller)
    attempt.begin(call_text(task))
    attempt.announce()
    returned = _call(attempt, task.ref.func, context)
    if not task.traits.driven:
        outputs = _pystep_outputs(task, returned)
        stdout, stderr = map(attempt.captured, STREAMS)
        return StepResult(task.scope.name, 0, outputs, inputs, stdout, stderr, kind="pyfunc")
    if returned is None:
        returned = context.outputs or context.run()
    if not isinstance(returned, StepResult):
        raise DefinitionError(
            f"its function must return a StepResult or None, not {type(returned).__name__}"
        )
    return copy(returned)


def _call(attempt: Attempt, func: Any, context: ExecContext) -> Any:
    run, directory, pid = attempt.run, _working_directory(), os.getpid()
    try:
        with acting_as(attempt), run.interrupts.exposed():
            return func(context)
    except BaseException as error:
        if os.getpid() != pid:
            _end_fork(error)
        if isinstance(error, Exception):
            attempt.note(user_traceback(error))
        if attempt.transaction and attempt.transaction.chains:
            _let_go_of_locals(error)
        if isinstance(error, Exception | KeyboardInterrupt | Terminated):
            raise
        if isinstance(error, SystemExit):
            raise StepError(f"its function called sys.exit({error.code!r})") from error
        # Such as the panic of a Rust extension.
        raise StepError(f"{type(error).__name__}: {error}") from error
    finally:
        # Other steps' paths are relative to the workspace.
        if _working_directory() != directory:
            os.chdir(run.workspace)


def _working_directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _end_fork(error: BaseException) -> NoReturn:
    """A fork that went on into the engine would roll back the data that its parent is writing."""
    code = error.code if isinstance(error, SystemExit) else user_traceback(error)
    if code and not isinstance(code, int):
        print(code, file=sys.stderr, flush=True)
        code = 1
    os._exit(int(code or 0))


def _let_go_of_locals(error: BaseException | None) -> None:
    """A table that the function left open must be flushed before the rollback, not after it."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()


def _pystep_outputs(task: Task, returned: Any) -> BaseModel:
    model = task.scope.outputs_model
    if returned is None:
        return validate_outputs(task.scope, {})
    if not isinstance(returned, model):
        expected = model.__name__ if model.model_fields else "None"
        raise DefinitionError(f"its function must return {expected}, not {type(returned).__name__}")
    return returned
