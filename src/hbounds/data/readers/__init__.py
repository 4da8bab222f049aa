"""Files and downloads, each read into a plain `Table`.

`files.py` gathers a dataset's files, and `detection.py` hands each to the reader of its format. A
reader gives the columns no meaning: `columns/` does that.
"""
