"""Which steps a sweep has, and which of them are due. Asking writes nothing.

The store is the truth, and Snakemake cannot see into it. So a step that is due is given an input
that is newer than its outputs, and any other step gets the same input marked as `ancient`. For
`prepare` and `plan` that input is the frozen config, and for all later steps it is the plan.
"""

from functools import cached_property

from hbounds.config.wildcards import cells_by_dataset
from hbounds.core.files import modified_at
from hbounds.pipeline.planning.frozen_config import FrozenConfig
from hbounds.pipeline.planning.planner import draft_plan
from hbounds.pipeline.planning.trial import has_own_code, is_trial_due
from hbounds.store.migration.configs import as_stored, outdated_readings
from hbounds.store.ownership import is_recorded
from hbounds.store.plan import Job, Plan
from hbounds.store.stamps import is_stamped
from hbounds.store.steps import Step
from hbounds.store.tracking import Tracking

VIEWS = ("tabulate", "report", "publish")


class Schedule:
    def __init__(self, frozen: FrozenConfig) -> None:
        self.frozen = frozen
        self.config = frozen.config
        self.root = frozen.config.root
        self._due: dict[str, bool] = {}
        self._plan_file = self.step("plan").output
        self.last_plan_time = modified_at(self._plan_file)  # of the plan of an earlier run
        self._planned: Plan | None = None

    def step(self, name: str) -> Step:
        return Step(self.root, name)

    @cached_property
    def draft(self) -> Plan:
        return draft_plan(self.config)

    @property
    def plan(self) -> Plan:
        """The draft, until this run's `plan` step has written the plan."""
        if not self._planned and modified_at(self._plan_file) not in (0, self.last_plan_time):
            self._planned = Plan.load(self._plan_file)
        return self._planned or self.draft

    @cached_property
    def preparations(self) -> list[str]:
        """The names of the steps of `prepare`."""
        return [f"prepare/{dataset}" for dataset in cells_by_dataset(self.config)]

    @cached_property
    def dataset_tables(self) -> list[str]:
        """The names of the steps of `tabulate_dataset`, which run only when they are asked for."""
        return [f"tabulate_dataset/{dataset}" for dataset in cells_by_dataset(self.config)]

    def jobs_of(self, dataset: str) -> list[str]:
        """The names of the steps of `train` and `fit` on that `{dataset}`."""
        starts = (f"train/{dataset}/", f"fit/{dataset}/")
        return [name for name in self.draft.jobs if name.startswith(starts)]

    @cached_property
    def steps(self) -> list[str]:
        """The names of all that a whole run has."""
        return [*self.preparations, "plan", *self.draft.jobs, *VIEWS]

    def is_due(self, name: str) -> bool:
        """As things stood when this was first asked."""
        if name not in self._due:
            self._due[name] = not is_stamped(self.draft, name) or self._has_work(self.step(name))
        return self._due[name]

    def _has_work(self, step: Step) -> bool:
        """Whether a step is due although its outputs were made for this config."""
        if step.rule == "prepare":
            return self._needs_reading(step.wildcards)
        if step.rule == "plan":  # only a new plan makes Snakemake run the steps after it
            others = [name for name in self.steps if name != "plan"]
            others += [name for name in self.dataset_tables if self.step(name).output.exists()]
            return (
                not is_recorded(self.draft) or self._trial_is_due or any(map(self.is_due, others))
            )
        if step.rule == "publish":
            database = Tracking.of(self.root.parent).database
            return database is not None and not database.exists()
        job = self.draft.jobs.get(step.name)
        return job is not None and (self._may_get_new_ids(job) or bool(self.draft.unfinished(job)))

    def _needs_reading(self, dataset: str) -> bool:
        store = self.draft.store
        data_ids = {cell.data_id for cell in cells_by_dataset(self.draft.config)[dataset]}
        records = [record for data_id in data_ids for record in store.data_and_rows(data_id)]
        return not all(record.exists() for record in records) or bool(
            data_ids & self._outdated_data
        )

    def _may_get_new_ids(self, job: Job) -> bool:
        """Data may come out otherwise when read again, and code may read other files."""
        return any(
            cell.data_id in self._outdated_data or (self._trial_is_due and has_own_code(cell))
            for cell in self.draft.cells_of(job)
        )

    @cached_property
    def _outdated_data(self) -> set[str]:
        """The ids of the data that an earlier release read."""
        outdated = outdated_readings(self.draft.store, self.config)
        return {dataset.data_id(norm) for dataset, norm in outdated}

    @cached_property
    def _trial_is_due(self) -> bool:
        return is_trial_due(as_stored(self.draft.store, self.config))
