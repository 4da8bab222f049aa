"""Errors that a user can mend, shown without a traceback."""

import io
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file or key, the cause and the cure."""


class Unsound(ArithmeticError):
    """Two computations of one quantity contradict each other, so neither can be reported."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}. A certificate, a declaration or a supplied minimal_risk is wrong; "
            "if none of them is your own, please report it"
        )


class Terminated(BaseException):
    """A job was told to stop, and has saved its state."""


@contextmanager
def under(key: str) -> Iterator[None]:
    """Put `key`, a config key or a file, in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    by_case = {choice.lower(): choice for choice in known}
    if nearest := get_close_matches(str(name).lower(), by_case, n=1):
        return InputError(f"unknown {kind} {name!r}; did you mean {by_case[nearest[0]]!r}?")
    choices = list(by_case.values())
    listed = ", ".join(choices[:30]) + (", …" if len(choices) > 30 else "")
    cure = f"choose from {listed}" if choices else "there are none, so remove it"
    return InputError(f"unknown {kind} {name!r}; {cure}")


def note(text: str) -> None:
    """Something that the user should hear, and need not act on."""
    print(f"note: {text}", file=sys.stderr)


def prepare_stdout() -> None:
    """Where the terminal's encoding has no γ, print an escape for it, as stderr does.

    Under PYTHONUNBUFFERED, Python drops what a full disk does not take. A buffer raises instead.
    """
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        buffer = io.BufferedWriter(io.FileIO(sys.stdout.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, line_buffering=True)
    sys.stdout.reconfigure(errors="backslashreplace")


def _close_stdout_if_stuck() -> None:
    """Python would try what is left in its buffer once more on exit, and change the status."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has a class for it on a GPU, and on a CPU only a message."""
    named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return named or (isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error))


def exit_status(work: Callable[[], int | None]) -> int:
    """Run a command's `work`, and say why if it fails: 2 for bad input, 3 for anything else."""
    try:
        status = work() or 0
        sys.stdout.flush()
        return status
    except (InputError, OSError, Unsound) as error:
        print(f"error: {error}", file=sys.stderr)
        _close_stdout_if_stuck()
        return 2 if isinstance(error, InputError) else 3
    except KeyboardInterrupt:
        print("Interrupted; finished work is kept.", file=sys.stderr)
        return 3
    except Exception:
        traceback.print_exc()
        return 3
