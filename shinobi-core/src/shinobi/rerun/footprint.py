"""Sorting a task's paths into datasets, plain inputs and products."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from shinobi.lifecycle import lifecycle_of
from shinobi.plan import Access, Mode, Task
from shinobi.plan.access import contains, holds_table, is_table
from shinobi.store.durable import names_in
from shinobi.store.records import without_indexes

if TYPE_CHECKING:
    from shinobi.rerun.session import Session


class Footprint(NamedTuple):
    """Canonical paths. A product that replaces an earlier step's is also a dataset."""

    #: Paths with versions, and whether the task may write each.
    datasets: dict[str, bool]
    #: Other inputs. True marks a directory that also receives the task's products.
    reads: dict[str, bool]
    products: list[str]


def footprint_of(task: Task, session: "Session", sources: Iterable[str] = ()) -> Footprint:
    """As things stand on disk now. `sources` are files of code that it runs."""
    found = Footprint({}, {}, [])
    datasets, files = found.datasets, set()
    for access in task.accesses:
        path, mode = access.path, access.mode
        if not path or access.orders_only:
            continue
        if root := session.dataset_around(path):
            writes = mode in (Mode.CHANGE, Mode.CREATE) or (mode is Mode.USE and is_table(root))
            datasets[root] = datasets.get(root, False) or (writes and _may_write(root))
        elif _is_product(access, task, session):
            if not task.traits.driven or task.traits.enforcer:
                found.products.append(path := _link_or_target(access, task, session))
                if path in session.made:
                    datasets[path] = True
        elif mode is Mode.PLACE:
            found.reads[path] = True
        elif mode in (Mode.USE, Mode.READ) and _is_plain_file(path, session):
            found.reads.setdefault(path, False)
            files.add(path)
        elif not _can_have_versions(access, session):
            found.reads.setdefault(path, False)
        elif access.writes() and _receives_products(path, task, session):
            continue
        elif access.writes() or is_table(path) or session.holdings.has_ledger(path):
            datasets[path] = datasets.get(path, False) or (access.writes() and _may_write(path))
        else:
            found.reads.setdefault(path, False)
    _add_what_goes_with_them(found, files, task, session)
    for path in map(os.path.realpath, [*task.traits.files_in_command(), *sources]):
        if path not in found.products and path not in datasets:
            found.reads.setdefault(path, False)
    return found


def _add_what_goes_with_them(
    found: Footprint, files: set[str], task: Task, session: "Session"
) -> None:
    """The tables in a directory that is read, and the companions beside a link to a dataset."""
    for directory in (path for path in found.reads if path not in files and os.path.isdir(path)):
        products = session.records(task).products()
        for path in (f"{directory}/{name}" for name in names_in(directory)):
            is_product = path in session.planned or session.relative(path) in products
            if holds_table(path) and not os.path.islink(path):
                if path in session.made or not is_product:
                    found.datasets.setdefault(path, False)
    for access in task.accesses:
        if found.datasets.get(access.path) and os.path.islink(access.shown):
            endings = lifecycle_of(access.path).companions if os.path.isdir(access.path) else ()
            found.datasets.update({canonical(access.shown) + ending: True for ending in endings})


def canonical(path: str | os.PathLike[str]) -> str:
    """The real path of a name, which may itself be a link."""
    parent, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(parent), name)


def _is_plain_file(path: str, session: "Session") -> bool:
    """Most inputs are, and one call to the file system settles them."""
    return os.path.isfile(path) and not session.holdings.has_ledger(path)


def _can_have_versions(access: Access, session: "Session") -> bool:
    path = access.path
    if os.path.isfile(path) or os.path.isdir(path) or session.holdings.has_ledger(path):
        return True
    return access.kept and not os.path.lexists(path) and os.path.isdir(os.path.dirname(path))


def _may_write(path: str) -> bool:
    return (
        os.access(path, os.W_OK) or not os.path.exists(path) or os.stat(path).st_uid == os.getuid()
    )


def _is_product(access: Access, task: Task, session: "Session") -> bool:
    """An input that need not exist is a place to write, if that is what the step used it for."""
    if access.mode is Mode.CREATE:
        return True
    if access.needed or access.kept or access.mode in (Mode.READ, Mode.PLACE):
        return False
    if access.path in session.made or access.path in session.pending:
        return False
    if not os.path.lexists(access.path):
        return True
    if access.mode is Mode.CHANGE and not session.rewinds:
        return False
    path = session.relative(access.path)
    last = session.records(task).last_to_write(path)
    is_same_use = last.get("fields", {}).get(path) == access.field
    return is_same_use and without_indexes(last["step"]) == without_indexes(task.name)


def _link_or_target(access: Access, task: Task, session: "Session") -> str:
    """A link that the step made is its product. Any other says where the product goes."""
    if session.absolute(access.shown) != access.path and os.path.islink(access.shown):
        link = canonical(access.shown)
        if task.name in session.records(task).makers(session.relative(link)):
            return link
    return access.path


def _receives_products(path: str, task: Task, session: "Session") -> bool:
    if not os.path.isdir(path) or is_table(path):
        return False
    return contains(path, session.run.workspace) or bool(session.writers_in(path))
