"""The `hbounds` command. A subcommand's module is imported only when it is run."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from hbounds import __version__
from hbounds.core.console import collect_garbage_seldom, exit_status, prepare_stdout

_LOSS = "a name such as sum/exp or file.py:function, with parameters as in c_loss:T=0.5,u=1"
_TARGET = "as in a config, such as balanced, '{weights: {CLASS: W}}' or '{top_k: K}'"
_WEIGHTED = "weigh the loss by the target (default: only a built-in one)"
_PRIORS = "the training set's class shares or counts, such as 900,90,10"
_FACTS = "of your loss: convex, non_negative, order_preserving"


def _target(text: str) -> object:
    import yaml

    try:
        return {"costs": text} if Path(text).suffix and "{" not in text else yaml.safe_load(text)
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError(f"{text!r} is not YAML; write it as in a config") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hbounds",
        description="Test H-consistency bounds on trained classifiers.",
        epilog="Exit status: 0 done, 1 a bound is refuted (check), 2 bad input, 3 other failure.",
    )
    parser.add_argument("--version", action="version", version=f"hbounds {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    init = command("init", "write a commented config to start from")
    init.add_argument("config", nargs="?", type=Path, default=Path("config.yaml"))

    run = command("run", "run a config's sweep, or finish an interrupted one")
    run.add_argument("config", type=Path)
    run.add_argument("--verbose", action="store_true", help="show Snakemake's own output")
    run.add_argument("options", nargs=argparse.REMAINDER, help="passed on to Snakemake")

    status = command("status", "show cells done, pending and failed, and the work left")
    report = command("report", "build the tables and the report from what has finished")
    prune = command("prune", "show or delete the stored cells that no config names any longer")
    prune.add_argument("--delete", action="store_true", help="delete what is shown")
    for reader in (status, report, prune):
        reader.add_argument("config", type=Path)
        entries: Any = {"dest": "entries", "nargs": "+", "action": "extend", "metavar": "KEY=VALUE"}
        reader.add_argument("--config", "-C", help="as the run had", **entries)

    predict = command("predict", "print the class of each of a file's rows, as CSV")
    predict.add_argument("results", type=Path, help="a sweep's folder, or an export")
    predict.add_argument("cell", nargs="?", help="with a sweep's folder, an id from cells.csv")
    predict.add_argument("rows", type=Path, help="a table, an array, an image or a folder of them")
    predict.add_argument("--scores", action="store_true", help="add a column for each score")
    predict.add_argument("--sheet", help="of a workbook that has several")
    predict.add_argument("--decimal", choices=[".", ","], help="the mark, if it is in doubt")
    predict.add_argument("--encoding", help="of a text file, if it is not the training file's")

    export = command("export", "write a cell's model to a folder that stands alone")
    export.add_argument("results", type=Path, help="a sweep's folder")
    export.add_argument("cell", help="an id from cells.csv")
    export.add_argument("folder", type=Path, help="new or empty")
    export.add_argument("--refit", action="store_true", help="first train it again on all rows")

    ui = command("ui", "serve MLflow and print the address of the runs table")
    ui.add_argument("config", nargs="?", type=Path, help="open on this config's experiment")
    ui.add_argument("--output", type=Path, default=Path("results"), help="the folder of mlflow.db")
    ui.add_argument("--port", type=int, default=5000)

    check = command("check", "refute or prove a bound, or look for an inconsistency")
    check.add_argument("loss", metavar="LOSS", help=_LOSS)
    check.add_argument("--classes", metavar="C", help="a number (3), or several: 2,3,10")
    check.add_argument("--box", default="inf", metavar="S", help="keep scores within [-S, S]")
    claim = check.add_mutually_exclusive_group()
    claim.add_argument("--bound", metavar="EXPR", help="target regret <= EXPR, in r, c and S")
    claim.add_argument("--psi", metavar="EXPR", help="surrogate regret >= EXPR, in t, c and S")
    check.add_argument("--prove", action="store_true", help="prove the bound, if it is not refuted")
    check.add_argument("--epsilon", metavar="E", help="the slack that a proof may leave (0.01)")
    check.add_argument("--simplices", metavar="N", help="a proof's budget (400000)")
    check.add_argument("--plot", type=Path, metavar="FILE", help="draw the curve and the bound")

    audit = command("audit", "check the bounds on any model's scores")
    audit.add_argument("--scores", required=True, type=Path, metavar="F", help=".npy or a table")
    audit.add_argument("--labels", required=True, type=Path, metavar="F", help="hard or soft")
    audit.add_argument("--loss", required=True, metavar="LOSS", help=_LOSS)
    audit.add_argument("--from-probabilities", action="store_true", help="the scores are a softmax")
    audit.add_argument("--bound", metavar="EXPR", help="a conjectured bound to judge as well")

    for judge in (check, audit):
        judge.add_argument("--target", type=_target, default="zero_one", help=_TARGET)
        judge.add_argument("--weighted", action=argparse.BooleanOptionalAction, help=_WEIGHTED)
        judge.add_argument("--priors", metavar="P", help=_PRIORS)
        judge.add_argument("--zero-sum", action="store_true", help="centre your loss's scores")
        judge.add_argument("--minimal-risk", metavar="FUNCTION", help="supplies your loss's C*")
        judge.add_argument("--declares", nargs="+", default=(), metavar="FACT", help=_FACTS)
        judge.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    prepare_stdout()
    collect_garbage_seldom()
    arguments = _parser().parse_args(argv)
    module = f"hbounds.cli.{arguments.command}"
    return exit_status(lambda: import_module(module).main(arguments))
