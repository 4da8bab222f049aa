"""The view that an experiment opens with: its table's columns, and a chart of error and bound."""

import json

KEY = "hbounds"
TAG = f"mlflow.sharedViewState.{KEY}"  # the experiment's tag in which MLflow's pages look for it
CURRENT = "current"  # the tag that says whether the config still names a run's cell

_NAME = "attributes.`Run Name`"
_START = "runDateAndNestInfo"
_WIDTHS = {
    "tags.`verdict`": 130,
    "metrics.`clean_error`": 100,
    "metrics.`robust_error`": 110,
    "tags.`error_basis`": 100,
    "metrics.`population_target_estimation_error_estimate`": 150,
    "metrics.`target_estimation_error_estimate`": 130,
    "metrics.`bound_estimate`": 125,
    "metrics.`surrogate_estimation_error_estimate`": 150,
    "attributes.`Dataset`": 170,
    "attributes.`Duration`": 90,
    "attributes.`Models`": 110,
}
_SECTION = "errors-and-bounds"
_MOST_POINTS = 1000


def _scatter(bound: str) -> dict[str, object]:
    return {
        "uuid": bound,
        "type": "SCATTER",
        "metricSectionId": _SECTION,
        "xaxis": {"type": "METRIC", "key": bound},
        "yaxis": {"type": "METRIC", "key": "target_estimation_error_estimate"},
        "runsCountToCompare": _MOST_POINTS,
        "deleted": False,
        "isGenerated": False,
    }


STATE = json.dumps(
    {
        "searchFilter": f"tags.{CURRENT} = 'true'",
        "selectedColumns": list(_WIDTHS),
        "columnOrder": [_NAME, _START, *_WIDTHS],
        "columnWidths": {_NAME: 290, _START: 50, **_WIDTHS},
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [
            {
                "uuid": _SECTION,
                "name": "Errors against their bounds",
                "display": True,
                "columns": 2,
                "isReordered": False,
                "deleted": False,
                "isGenerated": False,
            }
        ],
        "compareRunCharts": [
            _scatter("bound_estimate"),
            _scatter("distribution_bound_estimate"),
        ],
    }
)
