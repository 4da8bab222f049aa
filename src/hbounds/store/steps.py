"""The files of one step of the workflow. A step is a rule at some values of its wildcards."""

from dataclasses import dataclass
from pathlib import Path

from hbounds.core.files import write_text

# What each rule writes, as workflow/rules/ declares it. `{}` stands for the wildcards.
_OUTPUTS = {
    "prepare": ["prepare/{}.json"],
    "plan": ["plan.json"],
    "train": ["train/{}.parquet"],
    "fit": ["fit/{}.parquet"],
    "calibrate": ["calibrate/{}.parquet"],
    "tabulate": ["tables/cells.csv", "tables/bounds.csv", "tables/parquet/cells.parquet"],
    "tabulate_dataset": ["datasets/{}/cells.csv", "datasets/{}/bounds.csv"],
    "report": ["report.html", "paper.zip"],
    "publish": ["mlflow-runs.csv"],
}
_STAMPS = ".stamps"


@dataclass(frozen=True)
class Step:
    """`name` is the rule and its wildcards, such as `train/digits/linear/0.05/1`, or `report`."""

    root: Path
    name: str

    @property
    def rule(self) -> str:
        return self.name.partition("/")[0]

    @property
    def wildcards(self) -> str:
        return self.name.partition("/")[2]

    @property
    def outputs(self) -> list[Path]:
        return [self.root / pattern.format(self.wildcards) for pattern in _OUTPUTS[self.rule]]

    @property
    def output(self) -> Path:
        return self.outputs[0]

    @property
    def log(self) -> Path:
        return self.root / "logs" / f"{self.name}.log"

    @property
    def failure(self) -> Path:
        """Why it last stopped. It is written at the start, in case the process is killed."""
        return self.root / "logs" / f"{self.name}.failure"

    @property
    def stamp_file(self) -> Path:
        """It holds a digest of what the outputs were made from, as `stamps.py` works it out."""
        return self.root / _STAMPS / f"{self.name}.stamp"

    def has_stamp(self, stamp: str) -> bool:
        files = [self.stamp_file, *self.outputs]
        return all(map(Path.exists, files)) and self.stamp_file.read_bytes() == stamp.encode()

    def set_stamp(self, stamp: str) -> None:
        write_text(self.stamp_file, stamp)


def stamped_steps(root: Path) -> list[Step]:
    """Those that some run has finished, whichever config it had."""
    files = [path.relative_to(root / _STAMPS) for path in (root / _STAMPS).rglob("*.stamp")]
    steps = [Step(root, file.with_suffix("").as_posix()) for file in files]
    return [step for step in steps if step.rule in _OUTPUTS]
