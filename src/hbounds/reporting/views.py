"""Building the views of the store: the tables, the report and MLflow."""

from importlib import import_module
from typing import Any

from hbounds.store.locks import locked
from hbounds.store.plan import Plan
from hbounds.store.stamps import stamp

# By their rules, in the order in which they are built. Each is imported when it is used, since it
# takes seconds to import what the others do not need.
_BUILDERS = {
    "tabulate": ("tabulate", "write_tables"),
    "report": ("page.html", "write_report"),
    "publish": ("mlflow.publisher", "publish"),
}


def build_view(plan: Plan, rule: str, *arguments: Any) -> None:
    """A builder says whether its view is whole. If not, the next run builds it again."""
    module, function = _BUILDERS[rule]
    build = getattr(import_module(f"hbounds.reporting.{module}"), function)
    stamp_file = plan.step(rule).stamp_file
    with locked(stamp_file.with_suffix(".lock"), wait=True):  # against `hbounds report`
        stamp_file.unlink(missing_ok=True)
        if build(plan, *arguments):
            stamp(plan, rule)
