"""What every command does around its work: set up its output, and turn errors into a status."""

import atexit
import gc
import io
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from hbounds.core.errors import InputError, Unsound

_BAD_INPUT = 2
_FAILURE = 3


def prepare_stdout() -> None:
    """Make standard output survive a terminal without γ, and report a full disk."""
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, Python drops what a full disk does not take. A buffer raises.
        raw = io.FileIO(sys.stdout.fileno(), "w", closefd=False)
        buffer = io.BufferedWriter(raw)
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, line_buffering=True)
    sys.stdout.reconfigure(errors="backslashreplace")


def collect_garbage_seldom(allocations: int = 20_000) -> None:
    """After so many `allocations`, and not at the exit.

    The libraries' objects last as long as the process, and each full collection walks them all.
    """
    gc.set_threshold(allocations)
    atexit.register(gc.freeze)


def exit_status(work: Callable[[], int | None]) -> int:
    """Run a command's `work`, and say why if it fails: 2 for bad input, 3 for anything else.

    Only an unforeseen error gets a traceback.
    """
    try:
        status = work() or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        _close_stdout_if_stuck()
        return _FAILURE
    except (InputError, OSError, Unsound) as error:
        print(f"error: {error}", file=sys.stderr)
        _close_stdout_if_stuck()
        return _BAD_INPUT if isinstance(error, InputError) else _FAILURE
    except KeyboardInterrupt:
        print("Interrupted; finished work is kept.", file=sys.stderr)
        return _FAILURE
    except Exception:
        traceback.print_exc()
        return _FAILURE


def _close_stdout_if_stuck() -> None:
    """Close an output that cannot be flushed, or Python fails on it again and exits with 120."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
