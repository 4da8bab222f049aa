"""Where a sweep's MLflow runs go."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


@dataclass(frozen=True)
class Tracking:
    """`MLFLOW_TRACKING_URI` if it is set, and otherwise a database in the output folder."""

    uri: str

    @classmethod
    def of(cls, output: Path) -> "Tracking":
        """A database's file has one address here, however the user has spelt its path."""
        given = cls(os.environ.get("MLFLOW_TRACKING_URI", ""))
        if not given.uri:
            return cls.at(output / "mlflow.db")
        return cls.at(given.database) if given.database and "?" not in given.uri else given

    @classmethod
    def at(cls, database: Path) -> "Tracking":
        from sqlalchemy import URL  # here, since a job's machine need not have it

        path = str(database.resolve())
        if "?" not in path:
            return cls(URL.create("sqlite", database=path).render_as_string())
        # A ? would begin the address's query. SQLite's own form of address can escape it.
        escaped = URL.create(
            "sqlite", database=f"file:{quote(path, safe='')}", query={"uri": "true"}
        )
        return cls(escaped.render_as_string())

    @property
    def database(self) -> Path | None:
        """The SQLite file, if that is what it is."""
        from sqlalchemy import make_url

        if not self.uri.startswith("sqlite:///"):
            return None
        name = make_url(self.uri).database
        if name and name.startswith("file:"):
            name = unquote(name.removeprefix("file:"))
        return Path(name).resolve() if name else None

    @property
    def is_database(self) -> bool:
        dialect = urlsplit(self.uri).scheme.partition("+")[0]
        return dialect in ("sqlite", "postgresql", "mysql", "mssql")

    @property
    def is_server(self) -> bool:
        return urlsplit(self.uri).scheme in ("http", "https")

    @property
    def place(self) -> str:
        """For a message: the file or the host, without any password."""
        return str(self.database or urlsplit(self.uri).netloc.rpartition("@")[2] or self.uri)
