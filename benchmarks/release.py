"""The last release, from git, to measure beside this source."""

import compileall
import subprocess
from pathlib import Path

from benchmarks.clock import ROOT

RELEASE = "b62e526"


def both_sources(scratch: Path) -> dict[str, Path]:
    """The checkouts of the release and of this source, by name."""
    released = scratch / "released"
    released.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=released, check=True)
    sources = {RELEASE: released, "now": ROOT}
    for source in sources.values():  # or else one side may have bytecode and the other none
        compileall.compile_dir(source / "src", quiet=1)
    return sources
