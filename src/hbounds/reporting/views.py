"""The views of the store, in the order in which they are built."""

from contextlib import AbstractContextManager
from importlib import import_module

from hbounds.core.files import write_text
from hbounds.store.locks import locked
from hbounds.store.plan import Plan

# Imported when used, since each takes seconds to import what the others do not need.
VIEWS = {
    "tables": ("tabulate", "write_tables"),
    "report": ("page.html", "write_report"),
    "mlflow-runs": ("mlflow.publisher", "publish_cells"),
    "mlflow-files": ("mlflow.publisher", "publish_report"),
}


def build_view(plan: Plan, view: str) -> None:
    """A view's function says whether the view is whole; if not, the next run builds it again."""
    module, function = VIEWS[view]
    with _building(plan, view):
        plan.receipt(view).unlink(missing_ok=True)
        whole = getattr(import_module(f"hbounds.reporting.{module}"), function)(plan)
        write_text(plan.receipt(view), plan.stamp(view) if whole else "partial")


def is_whole(plan: Plan, view: str) -> bool:
    """If it is being built, this waits for that."""
    with _building(plan, view):
        return plan.receipt(view).exists() and plan.receipt(view).read_text() == plan.stamp(view)


def _building(plan: Plan, view: str) -> AbstractContextManager[None]:
    return locked(plan.receipt(f".{view}.lock"), wait=True)
