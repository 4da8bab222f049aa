"""Running a trainer to its end, with progress messages and checkpoints."""

import logging
import signal
import time
from collections.abc import Callable
from typing import Any

import torch

from hbounds.errors import Terminated
from hbounds.experiment.store.progress import TERMINATED
from hbounds.experiment.store.records import Record
from hbounds.signals import noting_signals
from hbounds.training.trainer import Trainer

log = logging.getLogger("hbounds")
_REPORT_SECONDS = 15


def train_to_end(
    trainer: Trainer,
    checkpoint: Record,
    every: float,
    notes: dict[str, Any],
    after_step: Callable[[], None] = lambda: None,
) -> None:
    """Continue from `checkpoint`, if there is one. `notes` are JSON values saved along with it."""
    state = trainer.state()
    if checkpoint.exists():
        values, arrays = checkpoint.read()
        trainer.done = values.pop("done")
        notes.update(values)
        for name, saved_array in arrays.items():
            state[name].copy_(torch.from_numpy(saved_array))
        log.info("resuming at step %d of %d", trainer.done, trainer.steps)

    def save() -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
        checkpoint.write({**notes, "done": trainer.done}, arrays)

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
