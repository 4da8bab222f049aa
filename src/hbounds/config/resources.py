"""The config's `resources` section."""

from dataclasses import dataclass

from hbounds.core.settings import Stage, key
from hbounds.core.validation import Count, Positive, Switch


@dataclass(frozen=True)
class Resources:
    """How work is cut up and run. It enters no stored id, so a key here must change no result."""

    gpu: Switch = key(
        False, "ask for a GPU for each training job; `device: cuda` implies it", enters=Stage.NONE
    )
    threads: Count = key(
        1, "CPU threads for each job; small models gain nothing from more", enters=Stage.NONE
    )
    prepare_on_host: Switch = key(
        True,
        "read and download data on the submitting host; otherwise in a cluster's job",
        enters=Stage.NONE,
    )
    job_minutes: Positive = key(
        10.0,
        "the longest job to aim for; exceeded to keep a sweep to about 120 jobs",
        enters=Stage.NONE,
    )
    stack_mb: Count = key(512, "memory for the models that train together", enters=Stage.NONE)
    checkpoint_seconds: Positive = key(
        60.0, "time between checkpoints; SIGTERM and Ctrl-C write one too", enters=Stage.NONE
    )
