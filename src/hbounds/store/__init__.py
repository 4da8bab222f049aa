"""A sweep's folder: its records, its plan, and who may write to it.

`records.py` has the format of a record, and `config/grid.py` makes the ids. `store/format.json`
holds the version of the format, and a later version is refused. Each record's id hashes these:

    data/                  the dataset's keys, its files' bytes and the norm; or, for the unscaled
                           rows that folds share, those rows
    cells/<id>/model.npz   the data, target, set, loss, objective, γ, seed, `train_size`,
                           `train_labels`, `imbalance`, `train_label_noise` and `training`
    cells/<id>/<id>.npz    the γ attacked and `evaluation`; or, for a candidate's validation risk,
                           the attack's keys
    fits/                  the same as a model, with the fit's keys in place of the sample and
                           `training`
    curves/                the loss and the number of classes

A loss's priors follow from the data, so no id holds them: `Cell.loss_on` adds them. Whatever
compares cells is not stored, but computed when tabulating. The other folders are bookkeeping:

    checkpoints/   unfinished work, from which a job goes on
    progress/      the curves of the cells that are training
    runs/          which config last ran which records, for `hbounds prune`
    trials/        which trials of a user's code have passed
    reads/         the files that the code read in its trial, whose bytes count as part of it
    sizes/         what the trial counted of each network

Snakemake deletes a job's output before it runs the job again. That is why models live here and are
no outputs: a job that finds them only writes its rows anew. `migration/` reads earlier formats.
"""
