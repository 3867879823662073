"""The versions of paths, as one task needs them."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from shinobi.plan import Task
from shinobi.plan.access import contains
from shinobi.store.fingerprints import DIRECTORY, OTHER, Entry, Tree, digest, scan

if TYPE_CHECKING:
    from shinobi.rerun.chains import Chain
    from shinobi.rerun.session import Session


class Observer:
    """Looks at the disk, helped by what the records know, and collects what is new to them."""

    def __init__(self, session: "Session", task: Task) -> None:
        self._session = session
        self.records = session.records(task)
        self.trees: dict[str, Tree] = {}

    def look(self, path: str, *, skip: Collection[str] = (), fresh: bool = False) -> Tree:
        """What is at `path`. `fresh` says that it has just been written, so records don't help."""
        session = self._session
        key = session.relative(path)
        known = {} if fresh else self.records.tree(key)
        sample, settle = session.run.settings.cache.content_sample, path in session.chains
        tree = scan(path, known, skip=skip, sample=sample, settle=settle)
        if tree != known:
            self.trees[key] = tree
        return tree

    def last_seen(self, path: str) -> Tree:
        """What `look` last found."""
        key = self._session.relative(path)
        return self.trees[key] if key in self.trees else self.records.tree(key)

    def product(self, path: str, *, fresh: bool = False) -> Tree:
        """Likewise, but a link that a step made is itself the product."""
        if os.path.islink(path):
            return {"": Entry(OTHER, os.readlink(path), 0, 0, 0, 0, 0)}
        return self.look(path, fresh=fresh)

    def chain(self, path: str, writes: bool) -> "Chain":
        """The dataset at `path`. If it was a product until now, it is not read again."""
        session = self._session
        known = None if path in session.chains else self.records.tree(session.relative(path))
        chain = session.chain(path, writes, known)
        chain.used = True
        return chain

    def chain_if_any(self, path: str) -> "Chain | None":
        """None unless `path` has versions."""
        return self.chain(path, False) if self._session.holdings.has_ledger(path) else None

    def expected(self, path: str, *, is_place: bool = False) -> str | None:
        """The version of an input in a fresh run; None if no record can match it."""
        session = self._session
        if session.pending and any(
            contains(p, path) or contains(path, p) for p in self._near(path)
        ):
            return None
        if chain := self.chain_if_any(path):
            return None if chain.spoilt else chain.cursor
        if not os.path.isdir(path):
            return digest(self.look(path))
        # Products that a fresh run would not have made yet are no part of a directory.
        products = {*session.planned, *map(session.absolute, list(self.records.products()))}
        later = products if is_place else products.difference(session.made)
        tree = self.look(path, skip=later.union(list(session.chains)).difference([path]))
        return digest({n: e for n, e in tree.items() if not is_place or e.kind != DIRECTORY})

    def _near(self, path: str) -> Collection[str]:
        pending = self._session.pending
        if os.path.isdir(path):
            return pending
        above = (path[:end] for end in range(len(path) + 1) if path[end : end + 1] in ("/", ""))
        return pending.intersection(above)

    def was_made(self, path: str) -> bool:
        """Whether a step is recorded to have left something at `path`."""
        return self._session.relative(path) in self.records.products()

    def as_left(self, path: str) -> Tree | None:
        """The tree of the product `path`, if it is just as this recipe's steps left it."""
        if chain := self.chain_if_any(path):
            dataset = chain.dataset
            is_ours = not chain.obstacle and chain.is_ours(dataset.head)
            is_left = is_ours or self.records.was_left(self._session.relative(path), dataset.head)
            return dataset.tree if is_left and digest(dataset.look()) == dataset.head else None
        if not self.was_made(path):
            return None
        tree = self.product(path)
        return tree if self.records.was_left(self._session.relative(path), digest(tree)) else None

    def last_products(self, step: str) -> dict[str, str]:
        """What `step` last wrote, each with its kind."""
        products = (each for r in self.records.of_step(step)[:1] for each in r["products"].items())
        return {self._session.absolute(path): kind for path, (_, kind) in products}

    def remember(self, path: str, tree: Tree) -> None:
        """Note that `tree` is at `path`."""
        self.trees[self._session.relative(path)] = tree
        if chain := self._session.chains.get(path):
            chain.dataset.remember(tree)
