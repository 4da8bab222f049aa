"""A command whose reader leaves early, as `head` does."""

import os
import subprocess

from tests.sweeps import environment


def test_a_closed_pipe_gets_no_error_message(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        ["hbounds", "init"], cwd=tmp_path, env=environment(), stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (3, b"")
