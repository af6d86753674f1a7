"""PostgreSQL and SQLite through ADBC: the rows of a query in, and a table of results out."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import pyarrow as pa
import pyarrow.compute as pc

from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.host.files import is_url, without_password
from oxicuda_py.io.files import require_room

ID_COLUMNS = ("user", "item", "neighbor")
_SQLITE = "sqlite:///"
_STAGED = "oxicuda_staged"
_PASSWORDS = (r"([?&]password=)(.*?)(?=&[a-z_]+=|$)", r"^(\w+://[^:/]*:)((?:(?!\?\w+=).)*)(?=@)")
# The driver gives other types as raw bytes, or money as cents, so the server writes them as text.
_PLAIN_TYPES = r"int[248]|float[48]|bool|date|timestamp(tz)?"
# The driver fixes a column's type by its first rows, and rounds numbers that stand among text.
# So every cell travels as text, with a mark before those that are no whole numbers.
_SQLITE_CELL = (
    "CASE WHEN typeof({0}) = 'blob' THEN '.' || lower(hex({0})) "
    "WHEN typeof({0}) != 'text' AND {0} = CAST({0} AS INTEGER) THEN CAST({0} AS INTEGER) "
    "ELSE '.' || {0} END"
)


def catalogue_source(item_features: Any, log: Any, recipe: Mapping[str, Any]) -> Any:
    """A query for the items runs on the log's database, unless they have a source of their own."""
    has_query = item_features is None and recipe.get("items_query") and is_url(log)
    return log if has_query else item_features


class Database:
    """Its `name` is safe to show. The URL itself goes to the driver alone."""

    def __init__(self, url: Any) -> None:
        self._url, self.name = str(url), without_password(url)
        self.is_sqlite = self._url.startswith(_SQLITE)
        if not re.match(f"postgres(ql)?://|{_SQLITE}.", self._url):
            raise InvalidConfig(
                f"{self.name} is no file, and no URL of a database that is supported. Write "
                "postgresql://USER@HOST/DATABASE or sqlite:///PATH, as text."
            )
        try:
            driver = "sqlite" if self.is_sqlite else "postgresql"
            self._driver = import_module(f"adbc_driver_{driver}.dbapi")
        except ImportError:
            raise InvalidConfig("A database needs ADBC: pip install 'oxicuda_py[sql]'.") from None

    def read(self, query: str | None, option: str) -> pa.Table:
        """The query runs inside a SELECT, on a connection that can change nothing."""
        if not isinstance(query, str) or not query.strip():
            example = argument(option, "SELECT * FROM …")
            raise InvalidConfig(f"{self.name} is a database. Say which rows to read: {example}.")
        query = re.sub(r";[;\s]*(--[^\n']*\s*)?$", "", query)
        with self._cursor("ro", f"Check {argument(option)}, which must be one SELECT.") as cursor:
            cursor.execute(f"SELECT * FROM (\n{query}\n) AS given LIMIT 0")
            schema = cursor.fetch_arrow_table().schema
            names = [f"c{n}" for n in range(len(schema))]
            if self.is_sqlite:
                first_row = ", ".join(["''"] * len(names))
                cells = f"{first_row} UNION ALL SELECT {', '.join(map(_SQLITE_CELL.format, names))}"
            else:
                cells = ", ".join(map(_postgres_cell, names, schema))
            rows = f"oxicuda_rows({', '.join(names)}) AS (\n{query}\n)"
            cursor.execute(f"WITH {rows} SELECT {cells} FROM oxicuda_rows")
            reader, batches, n_bytes = cursor.fetch_record_batch(), [], 0
            for batch in reader:
                batches.append(batch)
                if (n_bytes + batch.nbytes) >> 24 > n_bytes >> 24:  # The check is slow.
                    require_room(n_bytes + batch.nbytes)
                n_bytes += batch.nbytes
            columns = pa.Table.from_batches(batches, reader.schema).columns
        if self.is_sqlite:
            columns = [_unmarked(column[1:]) for column in columns]
        return pa.table(columns, names=schema.names)

    def replace(
        self, table: str, columns: list[str], parts: Iterable[pa.Table], fits: Callable[..., bool]
    ) -> None:
        """Change only the rows, so that indexes, grants and views stay, and no reader waits long.

        The table is locked only once all the new rows have arrived in a temporary one.
        """
        target = ".".join(map(_quoted, [table] if self.is_sqlite else table.split(".", 1)))
        with self._cursor("rwc", f"The table {table!r} was left as it was.") as cursor:
            self._column_types(cursor, table, target, fits)
            n_rows = 0
            for number, part in enumerate(parts):
                cursor.adbc_ingest(_STAGED, part, "append" if number else "create", temporary=True)
                n_rows += len(part)
            if self.is_sqlite:
                cursor.execute("BEGIN IMMEDIATE")
            if not (types := self._column_types(cursor, table, target, fits)):
                cursor.execute(f"CREATE TABLE {target} AS SELECT * FROM {_STAGED}")
            elif n_rows:
                self._refill(cursor, target, columns, types)
            else:
                raise InvalidData(
                    f"There are no results, so {table!r} keeps its rows. Loosen the filters."
                )
            cursor.execute(f"DROP TABLE {_STAGED}")
            cursor.execute("COMMIT")

    def _refill(self, cursor: Any, target: str, columns: list[str], types: dict[str, str]) -> None:
        if not self.is_sqlite:  # Two writers at once would each leave their rows. Readers pass.
            cursor.execute(f"LOCK TABLE {target} IN EXCLUSIVE MODE")
        for name in (name for name in columns if name not in types):
            cursor.execute(f"ALTER TABLE {target} ADD COLUMN {_quoted(name)} TEXT")
        names = list(map(_quoted, columns))
        typed = [f"{_quoted(name)}::{types.get(name, 'text')}" for name in columns]
        cursor.execute(f"DELETE FROM {target}")
        cursor.execute(
            f"INSERT INTO {target} ({', '.join(names)}) "
            f"SELECT {', '.join(names if self.is_sqlite else typed)} FROM {_STAGED}"
        )
        for name in (n for n in ID_COLUMNS if n in columns and types.get(n, "text") != "text"):
            ids = f"SELECT CAST({_quoted(name)} AS TEXT) FROM"
            cursor.execute(f"{ids} {_STAGED} EXCEPT {ids} {target} LIMIT 1")
            if changed := cursor.fetchall():
                raise InvalidData(
                    f"The column {name!r} of {target} has the type {types[name]}, which would "
                    f"change the id {changed[0][0]!r}. Give it the type text."
                )

    def _column_types(
        self, cursor: Any, table: str, target: str, fits: Callable[..., bool]
    ) -> dict[str, str]:
        """Those of a table that may be replaced. There are none if nothing has its name."""
        if self.is_sqlite:
            cursor.execute(
                "SELECT c.name, lower(c.type), t.type = 'table' FROM sqlite_master t, "
                "pragma_table_info(t.name) c WHERE t.name = ? COLLATE NOCASE ORDER BY cid",
                (table,),
            )
        else:
            cursor.execute(
                "SELECT attname::text, format_type(atttypid, -1), relkind IN ('r', 'p') "
                "FROM pg_class t JOIN pg_attribute ON attrelid = t.oid "
                "WHERE t.oid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
                (target,),
            )
        rows = cursor.fetchall()
        types = {name: kind for name, kind, _ in rows}
        if rows and not (rows[0][2] and fits(list(types))):
            raise InvalidConfig(
                f"{self.name}: {table!r} is a view or another kind of table, which these results "
                f"will not replace. Choose another {argument('table')}, or drop it."
            )
        return types

    @contextmanager
    def _cursor(self, mode: str, remedy: str) -> Iterator[Any]:
        """Whatever is not committed by the end is undone."""
        start = "BEGIN READ ONLY" if mode == "ro" else "BEGIN"
        with self._connect(mode) as connection, connection.cursor() as cursor:
            try:
                cursor.execute("PRAGMA busy_timeout = 60000" if self.is_sqlite else start)
                yield cursor
            except (import_module("adbc_driver_manager").Error, pa.ArrowInvalid, OSError) as error:
                raise InvalidData(f"{self.name}: {_cause(error)}. {remedy}") from None

    def _connect(self, mode: str) -> Any:
        uri = self._url
        if self.is_sqlite:
            path = Path(uri.removeprefix(_SQLITE)).expanduser().absolute()
            uri = f"{path.as_uri()}?mode={mode}"
        # With a bare / or % in it, the driver would take a password apart, and quote the pieces.
        for pattern in _PASSWORDS:
            uri = re.sub(pattern, lambda m: m[1] + quote(unquote_to_bytes(m[2]), safe=""), uri)
        try:
            return self._driver.connect(uri, autocommit=True)
        except import_module("adbc_driver_manager").Error as error:
            cause = _cause(error)
        # Outside the handler, the driver's own error is not kept as the context of ours.
        if self.is_sqlite:  # Its driver blames the memory for a missing file.
            raise InvalidConfig(
                f"{self.name} cannot be opened. Check the path, which follows three slashes, so "
                "that an absolute one makes four."
            )
        if self.name != self._url:  # The driver may quote only what the name shows anyway.
            quoted = r'"(.*?)"(?=[\s:,)]|$)'
            cause = re.sub(quoted, lambda text: text[0] if text[1] in self.name else "…", cause)
        raise InvalidConfig(f"{self.name} cannot be opened: {cause}. Check the URL and the server.")


def _cause(error: Exception) -> str:
    """The database's own words, without the driver's preamble and its copy of the query."""
    line = str(error).strip().partition("\n")[0]
    return re.sub(r"^.*?ERROR: +|^(\w+: )?(\[\w+\] )?(Failed to [\w ]+: )?", "", line).rstrip(". ")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _postgres_cell(name: str, field: pa.Field) -> str:
    kind = field.metadata[b"POSTGRESQL:type"].decode()
    if re.fullmatch(_PLAIN_TYPES, kind):
        return name
    return f"{name}{'::numeric' * (kind == 'money')}::text{'[]' * kind.startswith('_')}"


def _unmarked(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.any(pc.starts_with(cells, ".")).as_py():
        return pc.replace_substring_regex(cells, r"^\.", "", max_replacements=1)
    return cells.cast(pa.int64())
