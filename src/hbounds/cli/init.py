"""`hbounds init`: a commented config to start from."""

import shlex
from argparse import Namespace
from importlib.resources import files

from hbounds.config.schema import schema_text
from hbounds.core.errors import InputError
from hbounds.core.files import write_text


def main(arguments: Namespace) -> int:
    path = arguments.config
    if path.exists():
        raise InputError(
            f"{path} exists already; give another name, as in `hbounds init other.yaml`"
        )
    write_text(path, (files("hbounds.cli") / "starter.yaml").read_text("utf-8"))
    write_text(path.with_name("hbounds.schema.json"), schema_text())
    print(f"Wrote {path}, and a schema from which editors complete its keys.")
    print(f"Run it with: hbounds run {shlex.quote(str(path))}")
    return 0
