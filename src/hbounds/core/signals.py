"""Putting off Ctrl-C and SIGTERM until the work can stop cleanly."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Those that came, in place of their usual effect. Only the main thread gets any."""
    signals: list[int] = []
    with ExitStack() as stack:
        for kind in SIGNALS if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, kind, signal.signal(kind, lambda n, _: signals.append(n)))
        yield signals
