"""What a command prints once a sweep's report is written."""

from pathlib import Path


def closing_words(root: Path) -> str:
    summary = (root / "tables" / "summary.txt").read_text(encoding="utf-8")
    places = [f"Report: {root / 'report.html'}", f"Tables: {root / 'tables'}"]
    return "\n".join(["", summary, *places, "Runs:   `hbounds ui` opens them in MLflow"])
