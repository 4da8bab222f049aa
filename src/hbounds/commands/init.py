"""`hbounds init`: a commented config to start from."""

import shlex
from argparse import Namespace
from importlib.resources import files

from hbounds.errors import InputError
from hbounds.files import write_text


def main(arguments: Namespace) -> int:
    path = arguments.config
    if path.exists():
        raise InputError(
            f"{path} exists already; give another name, as in `hbounds init other.yaml`"
        )
    write_text(path, (files("hbounds.commands") / "starter.yaml").read_text("utf-8"))
    print(f"Wrote {path}. Run it with: hbounds run {shlex.quote(str(path))}")
    return 0
