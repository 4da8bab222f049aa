"""Rows to predict, from a file or from Python, given the meaning that the training rows had.

Every row gets a prediction, or the whole input is refused.

- Named columns may come in any order, and others are ignored. Unnamed ones must be in the training
  file's order, with or without its label and its dropped columns (`columns.py`).
- A missing number takes the training median. A line of separators alone is a row, and a blank line
  is not.
- An unseen category sets no indicator. A column with two values or more and no known category is
  refused, and so are pixels on another scale than training's (`statistics.py`).
- Numbers have the training file's decimal mark, unless they show the other, as 1,5 does. 1,250 is
  refused if the file has another separator than the training file and no number shows its mark.
- Delimited text, JSON Lines, LIBSVM, Parquet and images are read in batches, so memory does not
  grow with them. The other formats are read whole (`files.py`).
"""
