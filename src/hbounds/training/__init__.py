"""Training a whole stack of models at once.

`loop.py` is the one training loop. `trainer.py` sets it up for a task, from the batches, blocks,
adversaries, objectives and optimizers of the other files.
"""
