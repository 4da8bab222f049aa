"""The config's `resources` section."""

from dataclasses import dataclass

from hbounds.core.settings import flag, key, positive, whole


@dataclass(frozen=True)
class Resources:
    """How work is cut up and run. None of it enters a stored id."""

    gpu: bool = key(flag, "ask for a GPU for each training job; `device: cuda` implies it", False)
    threads: int = key(whole(1), "CPU threads for each job; small models gain nothing from more", 1)
    job_minutes: float = key(
        positive, "the longest job to aim for; exceeded to keep a sweep to about 120 jobs", 10.0
    )
    stack_mb: int = key(whole(1), "memory for the models that train together", 512)
    checkpoint_seconds: float = key(
        positive, "between checkpoints; SIGTERM and Ctrl-C write one too", 60.0
    )
