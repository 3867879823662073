"""A few threads for the parts of many cluster tasks that run on this machine."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from shinobi.backends.waiting import Steps, preparing

_THREADS = 4
#: Is given a function that returns the coroutine's result, or raises its error.
Then = Callable[[Callable[[], Any]], None]


class Crew:
    """A task that is starting may wait for one that is ending, so each kind has its own threads.

    They are daemons, unlike an executor's, so that a second Ctrl-C isn't kept waiting.
    """

    def __init__(self) -> None:
        self._starting: SimpleQueue[tuple[Steps[Any], Then]] = SimpleQueue()
        self._ending: SimpleQueue[tuple[Steps[Any], Then]] = SimpleQueue()
        for queue in (self._starting, self._ending) * _THREADS:
            threading.Thread(target=self._serve, args=(queue,), daemon=True).start()

    def run(self, steps: Steps[Any], then: Then) -> None:
        """Carry out the coroutine, and call `then`."""
        preparing.add(steps)
        self._starting.put((steps, then))

    def _serve(self, queue: "SimpleQueue[tuple[Steps[Any], Then]]") -> None:
        while True:
            self._advance(*queue.get())

    def _advance(self, steps: Steps[Any], then: Then) -> None:
        end: Future[Any] = Future()
        try:
            steps.send(None).add_done_callback(lambda _: self._ending.put((steps, then)))
            return
        except StopIteration as stop:
            end.set_result(stop.value)
        except BaseException as error:
            end.set_exception(error)
        finally:
            preparing.discard(steps)
        then(end.result)


crew = Crew()
