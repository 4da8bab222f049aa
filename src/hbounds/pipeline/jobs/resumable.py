"""Running a trainer or an evaluation to its end, with progress messages and checkpoints."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from hbounds.core.errors import Terminated
from hbounds.core.signals import noting_signals
from hbounds.store.progress import TERMINATED
from hbounds.store.records import Record
from hbounds.training.trainer import Trainer

log = logging.getLogger("hbounds")
_REPORT_SECONDS = 15


def rows_to_do(
    checkpoint: Record, every: float, chunks: list[slice], state: dict[str, torch.Tensor]
) -> Iterator[slice]:
    """Those past the `checkpoint`, which restores the `state` and is renewed between them."""
    done = _restored(checkpoint, state).get("rows", 0)
    if done:
        log.info("resuming at row %d", done)
    saved = time.monotonic()
    for rows in (slice(max(done, c.start), c.stop) for c in chunks if c.stop > done):
        if time.monotonic() - saved > every:
            checkpoint.write({"rows": rows.start}, _arrays(state))
            log.info("row %d of about %d", rows.start, chunks[-1].stop)
            saved = time.monotonic()
        yield rows


def _restored(checkpoint: Record, state: dict[str, torch.Tensor]) -> dict[str, Any]:
    values, arrays = checkpoint.read() if checkpoint.exists() else ({}, {})
    for name, array in arrays.items():
        state[name].copy_(torch.from_numpy(array))
    return values


def _arrays(state: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: tensor.cpu().numpy() for name, tensor in state.items()}


def train_to_end(
    trainer: Trainer,
    checkpoint: Record,
    every: float,
    notes: dict[str, Any],
    after_step: Callable[[], None] = lambda: None,
) -> None:
    """Continue from `checkpoint`, if there is one. `notes` are JSON values saved along with it."""
    state = trainer.state()
    if values := _restored(checkpoint, state):
        trainer.done = values.pop("done")
        notes.update(values)
        log.info("resuming at step %d of %d", trainer.done, trainer.steps)

    def save() -> None:
        checkpoint.write({**notes, "done": trainer.done}, _arrays(state))

    saved = reported = time.monotonic()
    with noting_signals() as signals:
        while trainer.done < trainer.steps and not signals:
            trainer.step()
            after_step()
            now = time.monotonic()
            if now - reported > _REPORT_SECONDS:
                log.info("step %d of %d", trainer.done, trainer.steps)
                reported = now
            if now - saved > every:
                save()
                saved = time.monotonic()
        # Also at the end: a job killed while it stores the models must find the same stack again.
        save()
    if signal.SIGINT in signals:
        raise KeyboardInterrupt
    if signals:
        raise Terminated(f"{TERMINATED} at step {trainer.done}; a new run goes on from there")
