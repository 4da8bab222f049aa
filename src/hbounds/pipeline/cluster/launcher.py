"""The shell script with which a rule starts its step, in the right Python."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from shlex import quote

import hbounds
from hbounds.core.files import digest, write_text
from hbounds.pipeline.planning.frozen_config import FOLDER

STEPS = "hbounds.cli.steps"
_SCRIPT = """\
if [ "${{CONDA_PREFIX-}}" = {conda_prefix} ]; then
    exec {python} -m {steps} "$@"
fi
# `--sdm conda` has activated the rule's environment, which has every package but hbounds.
PYTHONPATH={links} exec python -m {steps} "$@"
"""


def write_launcher() -> Path:
    """Beside it are links to this package and its metadata, and to no other package."""
    package = Path(hbounds.__file__).parent
    conda_prefix = os.environ.get("CONDA_PREFIX", "")
    folder = FOLDER / digest([str(package), sys.executable, conda_prefix])
    text = _SCRIPT.format(
        conda_prefix=quote(conda_prefix),
        python=quote(sys.executable),
        steps=STEPS,
        links=quote(str(folder.absolute())),
    )
    write_text(folder / "step.sh", text)
    metadata = [found for place in sys.path for found in Path(place).glob("hbounds-*.dist-info")]
    for target in (package, *metadata[:1]):
        with suppress(FileExistsError):
            (folder / target.name).symlink_to(target.absolute())
    return folder / "step.sh"
