"""The config's `resources` section."""

from dataclasses import dataclass

from hbounds.settings import flag, positive, setting, whole


@dataclass(frozen=True)
class Resources:
    """How work is cut up and run. None of it enters a stored id."""

    gpu: bool = setting(flag, False)  # `device: cuda` implies it
    threads: int = setting(whole(1), 1)
    job_minutes: float = setting(positive, 10.0)
    stack_mb: int = setting(whole(1), 512)
    checkpoint_seconds: float = setting(positive, 60.0)
