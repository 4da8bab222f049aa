"""Records of formats 1 and 2, which did not say which config ran them.

They are listed under one owner, so that `prune` spares them until a run claims or supersedes them.
"""

from dataclasses import replace
from pathlib import Path

from hbounds.store.migration.configs import in_revision_1
from hbounds.store.ownership import Owner, names_of
from hbounds.store.plan import Plan
from hbounds.store.records import Store

_FIRST_WITH_OWNERS = 3  # the first format that says which config ran a record


class EarlierRelease(Owner):
    def __str__(self) -> str:
        return "an earlier release of hbounds"


def _file(store: Store) -> Path:
    return store.folder / "runs" / "earlier-release.json"


def unclaimed_owners(store: Store) -> list[Owner]:
    """The owner of the unclaimed records, if there is one."""
    if store.version < _FIRST_WITH_OWNERS:
        return [EarlierRelease(_file(store), frozenset(store.names()))]
    return [EarlierRelease.read(_file(store))] if _file(store).exists() else []


def record_unclaimed(store: Store) -> None:
    """To be called before the store is stamped with the present format."""
    for owner in unclaimed_owners(store):
        owner.write()


def supersede(plan: Plan) -> None:
    """A run that has begun claims what it names, and lets `prune` take its cells' old models."""
    for owner in unclaimed_owners(plan.store):
        superseded = {f"cells/{cell.id}" for cell in in_revision_1(plan.config).grid()}
        replace(owner, names=owner.names - names_of(plan) - superseded).write()
