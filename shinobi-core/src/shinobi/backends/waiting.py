"""Waiting for a cluster's job without holding a thread.

The step pipeline is a coroutine, though no event loop runs it. It is suspended only on the future
of such a job, so that thousands can be in flight.
"""

from collections.abc import Coroutine, Generator
from contextlib import closing
from types import coroutine
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")
Steps = Coroutine[Any, None, _T]
#: Those that are on their way to a job, which a launcher may wait for to submit them together.
preparing: set[Steps[Any]] = set()


@coroutine
def result_of(future: "Future[_T]") -> "Generator[Future[_T], None, _T]":
    """Await this to get the future's result."""
    yield future
    return future.result()


def finish(steps: Steps[_T]) -> _T:
    """Run a coroutine to its end in this thread."""
    with closing(steps):
        try:
            while True:
                steps.send(None).exception()
        except StopIteration as end:
            result: _T = end.value
    return result
