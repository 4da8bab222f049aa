"""Run a trainer or an evaluation to its end, with progress messages and checkpoints.

The work's *state* is some named tensors, held by reference. A checkpoint is a copy of them, and
resuming copies it back in place.
"""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from hbounds.core.errors import Terminated
from hbounds.core.signals import noting_signals
from hbounds.evaluation.training_history import TrainingHistory
from hbounds.store.progress import TERMINATED
from hbounds.store.records import Record
from hbounds.training.trainer import Trainer

log = logging.getLogger("hbounds")
_REPORT_SECONDS = 15  # between two messages of progress


def train_to_end(
    trainer: Trainer,
    checkpoint: Record,
    every: float,
    notes: dict[str, Any],
    history: TrainingHistory | None = None,
    on_curve_point: Callable[[], None] = lambda: None,
) -> None:
    """Train from the checkpoint, if there is one, and renew it `every` so many seconds.

    The `notes` are JSON values to save with it. On SIGINT or SIGTERM it saves, and then raises.
    `on_curve_point` is called at the start, and whenever the `history`'s curves have grown.
    """
    state = trainer.state()
    saved = _restore(checkpoint, state)
    if saved:
        trainer.done = saved["done"]
        if history:
            history.restore(saved)
        log.info("resuming at step %d of %d", trainer.done, trainer.steps)
    on_curve_point()

    def save() -> None:
        estimates = history.saved() if history else {}
        _save(checkpoint, {**notes, **estimates, "done": trainer.done}, state)

    last_save = time.monotonic()
    last_report = time.monotonic()
    with noting_signals() as signals:
        while trainer.done < trainer.steps and not signals:
            trainer.step()
            if history:
                history.record()
                if trainer.done in history.curve_steps:
                    on_curve_point()
            if time.monotonic() - last_report > _REPORT_SECONDS:
                log.info("step %d of %d", trainer.done, trainer.steps)
                last_report = time.monotonic()
            if time.monotonic() - last_save > every:
                save()
                last_save = time.monotonic()
        # Also at the end: a job killed while it stores the models must find the same stack again.
        save()
    if signal.SIGINT in signals:
        raise KeyboardInterrupt
    if signals:
        raise Terminated(f"{TERMINATED} at step {trainer.done}; a new run goes on from there")


def rows_to_do(
    checkpoint: Record, every: float, chunks: list[slice], state: dict[str, torch.Tensor]
) -> Iterator[slice]:
    """The chunks of rows that lie past the checkpoint, from which the `state` is restored.

    Between two chunks, the checkpoint is renewed if it is older than `every` so many seconds.
    """
    done = _restore(checkpoint, state).get("rows", 0)
    if done:
        log.info("resuming at row %d", done)
    last_save = time.monotonic()
    for chunk in chunks:
        if chunk.stop <= done:
            continue
        first = max(done, chunk.start)
        if time.monotonic() - last_save > every:
            _save(checkpoint, {"rows": first}, state)
            log.info("row %d of about %d", first, chunks[-1].stop)
            last_save = time.monotonic()
        yield slice(first, chunk.stop)


def _restore(checkpoint: Record, state: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Copy the checkpoint's arrays into the state, and give its other values; none if absent."""
    if not checkpoint.exists():
        return {}
    values, arrays = checkpoint.read()
    for name, array in arrays.items():
        state[name].copy_(torch.from_numpy(array))
    return values


def _save(checkpoint: Record, values: dict[str, Any], state: dict[str, torch.Tensor]) -> None:
    checkpoint.write(values, {name: tensor.cpu().numpy() for name, tensor in state.items()})
