"""Where a sweep's MLflow runs go."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

_SQLITE = "sqlite:///"


@dataclass(frozen=True)
class Tracking:
    """`MLFLOW_TRACKING_URI` if it is set, and otherwise a database in the output folder."""

    uri: str

    @classmethod
    def of(cls, output: Path) -> "Tracking":
        default = _SQLITE + quote(str(output.resolve() / "mlflow.db"), safe="/ ")
        return cls(os.environ.get("MLFLOW_TRACKING_URI") or default)

    @property
    def database(self) -> Path | None:
        """The SQLite file, if that is what it is."""
        is_file = self.uri.startswith(_SQLITE)
        return Path(unquote(self.uri.removeprefix(_SQLITE).partition("?")[0])) if is_file else None
