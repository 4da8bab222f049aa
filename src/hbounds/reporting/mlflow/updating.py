"""Bringing one of MLflow's runs up to date, and leaving what a user added to it."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hbounds.core.files import digest
from hbounds.reporting.mlflow.artifacts import Artifacts, each_file
from hbounds.reporting.mlflow.local import RUN_NAME, LocalWriter, milliseconds, transaction
from hbounds.reporting.mlflow.migration import adopt_files, presumed_tags
from hbounds.reporting.mlflow.runs import CURRENT, Run

T = TypeVar("T")
_NAME, _FILES = "hbounds.name", "hbounds.files"
_WRITTEN = "hbounds.tags"  # a digest of each tag's value, as hbounds last wrote it
_STALE = "(not in the config) "
_AT_ONCE = 200  # runs in a transaction, for which a reader may have to wait


class Updater:
    """`database` is the client's SQLite file, if it has one."""

    def __init__(self, client: Any, database: Path | None) -> None:
        self.client, self.writer, self.database = client, client, database

    def writing(self, items: Sequence[T]) -> Iterator[T]:
        """Each of them, with the `writer` ready for it."""
        if not self.database:
            yield from items
            return
        for first in range(0, len(items), _AT_ONCE):
            with transaction(self.database) as connection:
                self.writer = LocalWriter(connection)
                yield from items[first : first + _AT_ONCE]

    def update(self, old: Any, run: Run) -> None:
        """In an order in which the next call finishes one that was cut off."""
        from mlflow.entities import Dataset, DatasetInput

        run_id, had = old.info.run_id, old.data.params
        tags, stamp = dict(run.tags), _stamp(run)
        if old.data.tags.get(_FILES) != stamp:
            self._store_files(old, run)
        changed = [name for name, text in run.parameters.items() if had.get(name, text) != text]
        if self.database:
            had = {name: had[name] for name in had.keys() - changed}
        else:  # a server lets no parameter change
            tags |= {f"{n}_now": text if n in changed else "" for n, text in run.parameters.items()}
        if "data_hash" in run.tags and "dataset" not in had:
            dataset = Dataset(run.parameters["dataset"], run.tags["data_hash"][:8], "code", "{}")
            self.writer.log_inputs(run_id, [DatasetInput(dataset, [])])
        latest = {name: value for name, value, _ in run.metrics}
        same = {
            n for n, now in latest.items() if str(old.data.metrics.get(n, math.nan)) == str(now)
        }
        metrics = [metric for metric in run.metrics if metric[0] not in same]
        tags = _sparing_the_users(old, tags)
        tags |= {CURRENT: "true", _FILES: stamp} | _named(old, run.name)
        self._log(old, metrics, {n: t for n, t in run.parameters.items() if n not in had}, tags)
        if old.info.status != "FINISHED":
            self.writer.set_terminated(run_id)

    def mark_stale(self, old: Any) -> None:
        if old.data.tags.get(CURRENT) != "false":
            name = _STALE + old.data.tags.get(_NAME, old.info.run_name)
            self._log(old, [], {}, {CURRENT: "false"} | _named(old, name))

    def _log(self, old: Any, metrics: list, parameters: dict, tags: dict[str, str]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        for name in [name for name, text in tags.items() if not text and name in old.data.tags]:
            self.writer.delete_tag(old.info.run_id, name)
        now = milliseconds()
        batch = (
            [Metric(name, value, now, step) for name, value, step in metrics],
            [Param(*item) for item in parameters.items()],
            [RunTag(n, text) for n, text in tags.items() if text not in ("", old.data.tags.get(n))],
        )
        if any(batch):
            self.writer.log_batch(old.info.run_id, *batch)

    def _store_files(self, old: Any, run: Run) -> None:
        if artifacts := Artifacts.of(old):
            adopt_files(artifacts, dict(each_file(run.files)))
            artifacts.replace(run.files)
            return
        for name, content in run.files.items():
            if isinstance(content, str):
                self.client.log_text(old.info.run_id, content, name)
            else:
                folder = name.rpartition("/")[0] or None
                self.client.log_artifact(old.info.run_id, str(content), folder)


def _sparing_the_users(old: Any, wanted: dict[str, str]) -> dict[str, str]:
    """The `wanted` tags, except where the run's value is not the one that hbounds last wrote."""
    had = old.data.tags
    written = json.loads(had[_WRITTEN]) if _WRITTEN in had else presumed_tags(old, wanted)
    changed = {name for name in had.keys() & wanted.keys() if had[name] != wanted[name]}
    users = {name for name in changed if digest(had[name]) != written.get(name)}
    free = {name: text for name, text in wanted.items() if name not in users}
    written |= {name: digest(text) for name, text in free.items() if text}
    return free | {_WRITTEN: json.dumps(written, sort_keys=True)}


def _named(old: Any, name: str) -> dict[str, str]:
    """A name that the user gave it stays."""
    ours = old.data.tags.get(_NAME, old.info.run_name) == old.info.run_name
    return {_NAME: name} | ({RUN_NAME: name} if ours else {})


def _stamp(run: Run) -> str:
    def of(content: Path | str) -> Any:
        if isinstance(content, str):
            return content
        files = sorted(content.rglob("*")) if content.is_dir() else [content]
        return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]

    return digest({name: of(content) for name, content in run.files.items()})
