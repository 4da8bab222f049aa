"""The package's errors, and the wording that they share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_LISTED_CHOICES = 30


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
    """The error for a misspelt name. It suggests the nearest known name, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in known}
    fault = f"unknown {kind} {name!r}"
    if not by_lower_case:
        return InputError(f"{fault}; there are none, so remove it")

    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return InputError(f"{fault}; did you mean {by_lower_case[nearest[0]]!r}?")

    choices = list(by_lower_case.values())
    if len(choices) > _MOST_LISTED_CHOICES:
        choices = [*choices[:_MOST_LISTED_CHOICES], "…"]
    return InputError(f"{fault}; choose from {', '.join(choices)}")


def note(text: str) -> None:
    """Print something that the user should hear, and need not act on."""
    print(f"note: {text}", file=sys.stderr)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python or PyTorch ran out of memory. It does not import PyTorch."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    # On a CPU, PyTorch has no class for it, only a message.
    return isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
