"""From columns of cells to events and ids, for frames and files alike.

`columns` chooses the columns of a `Table`, by their names or by what `samples` says that they hold.
`log` turns them into events, with `id_columns`, `ratings` and `times` for each kind of cell.
"""
