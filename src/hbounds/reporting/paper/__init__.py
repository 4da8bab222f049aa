"""Tables for reading and for a paper, in each format.

`tables/paper/` has each table as CSV, Markdown and LaTeX. `all.tex` and `all.xlsx` have them all.
The main tables are `errors_and_bounds-<dataset>-<set>`. In `paper.zip`, `main.tex` and
`appendix.tex` each compile alone.

- A table or figure is a file to input, with the label `tab:<file>` or `fig:<file>`. A loss family's
  file also has `tab:<file>_population`, `tab:<file>_errors` and `tab:<file>_own_bounds`.
- A table spans both columns of a two-column paper. For one column, write `table` in place of
  `table*`. A table that is wider than the line is scaled down. Figures are 5.5 inches wide.
- An interval's ends are rounded outwards, and are printed as one number where they then agree. The
  long tables leave out a certain interval only if it is no wider than its estimate.
- pdfLaTeX prints the code point of a character that it lacks. Use XeLaTeX or LuaLaTeX then.
- In a CSV, text that a spreadsheet would run as a formula gets an apostrophe in front. The workbook
  and `hb.load_results` have the text as it was typed.
"""
