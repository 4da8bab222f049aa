"""`hbounds status`: cells done, pending and failed, and the work that is left."""

from argparse import Namespace
from collections import Counter

from tabulate import tabulate

from hbounds.cli.planning import note_what_differs, plan_of
from hbounds.pipeline.planning.trial import measured_sizes, own_networks
from hbounds.store.prepared import stored_descriptions
from hbounds.store.progress import failures, is_running


def main(arguments: Namespace) -> int:
    plan = plan_of(arguments)
    failed, counts = failures(plan), Counter[str]()
    left: list[tuple[str, str, int, float, int]] = []
    trained = 0
    for name, job in plan.jobs.items():
        unfinished = len(cells := plan.unfinished(job))
        state = "failed" if name in failed else "pending"
        if job.kind == "train":
            counts.update({"done": len(job.cells) - unfinished, state: unfinished})
            trained += sum(plan.store.model(cell.id).exists() for cell in cells)
        if unfinished:
            hours = job.seconds * unfinished / len(job.cells) / 3600
            left.append((name, state, unfinished, hours, job.megabytes))
    counts["skipped"] = len(plan.config.cells) - counts.total()
    tally = ", ".join(f"{counts[key]} {key}" for key in ("done", "pending", "failed", "skipped"))
    tally += "; running" if is_running(plan.root) else ""
    print(f"{plan.root.absolute()}: {len(plan.config.cells)} cells: {tally}")
    if trained:
        print(f"Of the unfinished cells, {trained} are trained and only need evaluating.")
    note_what_differs(plan)
    if left:
        headers = ["job", "state", "items left", "hours (estimate)", "MB (estimate)"]
        print(f"\n{tabulate(left, headers, floatfmt='.3f')}")
        hours, unit = sum(row[3] for row in left), "GPU" if plan.config.needs_gpu else "CPU core"
        data = stored_descriptions(plan) or plan.datasets
        print(f"\nJobs left: {len(left)}, at an estimated {hours:.3f} hours on one {unit}.")
        networks = len(own_networks(plan.config))
        if any(len(measured_sizes(plan.store, plan.config, key)) < networks for key in data):
            print("Your network's cost is a guess until `hbounds run --dry-run` has measured it.")
    for name, state, *_ in left:
        if state == "failed":
            print(f"\n{name} failed: {failed[name].reason}\n  log: {failed[name].log}")
    return 0
