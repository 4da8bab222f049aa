"""All that knows a store of an earlier format. Nothing here deletes a record.

Format 1 misread some files, did not seal its records, and kept no buffers of a user's network.
Formats 1 and 2 let copies of a row and a saved index leak, did not say which config ran a cell, and
kept no row's prediction. Their models, of revision 1, stopped short of the minimizer in a bounded
set, and shared one sample.
Formats 1 to 3 erased some categories, and let ids and a test part's rows into training; their
certificates of a network with max pooling could be false.

A command that only reports reads an old store as it is:

- `configs`: which datasets and cells the store holds for a config;
- `stand_ins`: the earlier evaluations and fits that are read until a run replaces them;
- `unsealed`, `datasets`, `records` and `source`: an old record in the present form;
- `notes`: what the user is told of it.

A run brings the store up to date:

- `upgrade`: it reads each dataset again, and stamps the present format;
- `unclaimed`: the records whose config is not known, which `prune` spares.

`tests/store/format_1/` to `format_3/` are stored sweeps that every release must open.
"""
