"""Going on with less at a time when memory runs out."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch

from hbounds.core.errors import is_out_of_memory
from hbounds.evaluation.distribution import Distribution

log = logging.getLogger("hbounds")
T = TypeVar("T")
_LEAST_ROOM = 1e-3  # after ten halvings, it is not the points that fill the memory


def in_less_room(work: Callable[[Distribution], T], distribution: Distribution) -> T:
    """Do `work` on a distribution; if memory runs out, on half as many points at a time."""
    while True:
        try:
            return work(distribution)
        except Exception as error:
            if distribution.room < _LEAST_ROOM or not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
        torch.cuda.empty_cache()
        log.warning("out of memory; evaluating half as many points at a time")
        distribution = replace(distribution, room=distribution.room / 2)
