"""Admission of steps against a shared pool of cores, memory and GPUs."""

import threading
from collections.abc import Callable
from operator import add, sub

from shinobi.resources.footprint import Resources

# Microcores, bytes and GPUs: integers, so that a long run's sums don't drift.
_Amount = tuple[int, ...]
_NOTHING: _Amount = (0, 0, 0)
_MICRO = 1_000_000


def _ticket(owner: object) -> object:
    return owner or threading.get_ident()


def _log(text: str) -> None:
    import logging

    logging.getLogger("shinobi").warning(text)


class Budget:
    """One pool, shared by all the schedulers of a run.

    An owner (by default, the calling thread) that is refused keeps its place in a queue, so
    small steps can't starve a large one. They may overtake it only through `try_backfill`,
    which never delays it.
    """

    def __init__(self, total: Resources, *, warn: Callable[[str], None] = _log) -> None:
        self.total, self._warn = total, warn
        self._limits = [
            (index, limit)
            for index, (limit, (_, declared)) in enumerate(
                zip(self._amount(total), total, strict=True)
            )
            if declared is not None
        ]
        self._reserved = self._backfilled = _NOTHING
        self._queue: dict[object, None] = {}
        self._generation = 0
        self._changed = threading.Condition()

    @property
    def reserved(self) -> Resources:
        """What running steps hold now."""
        cpus, memory, gpus = self._reserved
        return Resources(cpus=cpus / _MICRO, memory=memory, gpus=gpus or None)

    @property
    def generation(self) -> int:
        """A number that grows at every release. See `wait_for_change`."""
        return self._generation

    def try_acquire(
        self, demand: Resources, label: str = "", *, owner: object = None
    ) -> tuple[bool, int]:
        """Reserve `demand` if it fits and it is our turn; else join the queue.

        A demand above the whole budget could never fit, so it is granted, with a warning.
        Returns whether it was granted, and the generation to wait on if not.
        """
        amount = self._amount(demand)
        with self._changed:
            if not self._fits(amount):
                self._warn(
                    f"step {label!r} declares {demand.describe()}, more than the whole budget"
                    f" ({self.total.describe()}); starting it anyway"
                )
            elif any(amount) and not (self._is_next(owner) and self._fits(amount, self._reserved)):
                self._queue.setdefault(_ticket(owner))
                return False, self._generation
            self._reserved = tuple(map(add, self._reserved, amount))
            self.abandon(owner=owner)
            return True, self._generation

    def can_backfill(self, demand: Resources, behind: Resources, *, owner: object = None) -> bool:
        """Whether `demand` fits now, and leaves room for `behind` once present holders end."""
        amount = self._amount(demand)
        with self._changed:
            return not any(amount) or (
                self._is_next(owner)
                and self._fits(amount, self._reserved)
                and self._fits(amount, self._backfilled, self._amount(behind))
            )

    def try_backfill(
        self, demand: Resources, behind: Resources, label: str = "", *, owner: object = None
    ) -> bool:
        """Reserve `demand` if `can_backfill`, keeping our place in the queue."""
        with self._changed:
            if not self.can_backfill(demand, behind, owner=owner):
                return False
            amount = self._amount(demand)
            self._reserved = tuple(map(add, self._reserved, amount))
            self._backfilled = tuple(map(add, self._backfilled, amount))
            return True

    def release(self, demand: Resources, *, backfilled: bool = False) -> None:
        """Give back what was granted, and wake every waiting scheduler."""
        amount = self._amount(demand)
        with self._changed:
            self._reserved = tuple(map(sub, self._reserved, amount))
            if backfilled:
                self._backfilled = tuple(map(sub, self._backfilled, amount))
            self._announce()

    def wait_for_change(self, since: int, timeout: float | None = None) -> None:
        """Sleep until the generation is past `since`; at once if it already is."""
        with self._changed:
            self._changed.wait_for(lambda: self._generation != since, timeout)

    def abandon(self, *, owner: object = None) -> None:
        """Leave the queue, if we are in it."""
        if _ticket(owner) in self._queue:
            with self._changed:
                del self._queue[_ticket(owner)]
                self._announce()

    def _announce(self) -> None:
        self._generation += 1
        self._changed.notify_all()

    def _is_next(self, owner: object) -> bool:
        return not self._queue or next(iter(self._queue)) == _ticket(owner)

    def _amount(self, demand: Resources) -> _Amount:
        cpus = demand.resolved_against(self.total).enforceable_cpus
        return round((cpus or 0) * _MICRO), demand.memory or 0, demand.gpus or 0

    def _fits(self, amount: _Amount, *others: _Amount) -> bool:
        # A dimension that the step doesn't use can't hold it back, even when it is overdrawn.
        return all(
            not amount[index] or amount[index] + sum(other[index] for other in others) <= limit
            for index, limit in self._limits
        )
