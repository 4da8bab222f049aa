"""Putting off Ctrl-C and SIGTERM until the work can stop cleanly."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Inside the block, `SIGNALS` are appended to the yielded list, and have no other effect.

    Python gives signals to the main thread alone, so in any other the list stays empty.
    """
    received: list[int] = []

    def append(number: int, frame: FrameType | None) -> None:
        received.append(number)

    with ExitStack() as on_exit:
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                earlier_handler = signal.signal(number, append)
                on_exit.callback(signal.signal, number, earlier_handler)
        yield received
