"""From columns of cells to events and ids, for frames and files alike.

`columns` chooses the columns, and `table`, `ratings` and `times` convert their cells.
"""
