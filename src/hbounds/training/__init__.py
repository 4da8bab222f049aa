"""Training a whole stack of models at once.

`trainer.py` is the one training loop. `task.py` sets it up for a task, from the batches, blocks,
adversaries, objectives and optimizers of the other files.
"""
