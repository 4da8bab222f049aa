"""The config's `resources` section."""

from dataclasses import dataclass

from hbounds.settings import flag, positive, setting, whole


@dataclass(frozen=True)
class Resources:
    """How work is cut up and run. None of it enters a stored id."""

    gpu: bool = setting(
        flag, False, "ask for a GPU for each training job; `device: cuda` implies it"
    )
    threads: int = setting(
        whole(1), 1, "CPU threads for each job; small models gain nothing from more"
    )
    job_minutes: float = setting(
        positive, 10.0, "the longest job to aim for; exceeded to keep a sweep to about 120 jobs"
    )
    stack_mb: int = setting(whole(1), 512, "memory for the models that train together")
    checkpoint_seconds: float = setting(
        positive, 60.0, "between checkpoints; SIGTERM and Ctrl-C write one too"
    )
