"""The model file, which docs/reference/model-files.md describes field by field."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py import __version__, checks
from oxicuda_py.data.ids import IdIndex, Ids, axis_ids
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidConfig, InvalidData, RecsysError
from oxicuda_py.host.archive import ArchiveFormat, Arrays, File, Header
from oxicuda_py.host.files import check_writable, first_bytes, refuse_url
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.kinds import Kinds
from oxicuda_py.serving.trend import Activity, Trend
from oxicuda_py.serving.weights import Weights
from oxicuda_py.sparse.keys import among
from oxicuda_py.sparse.rows import Rows, offsets_of

_Scalar = str | int | float | bool | None
# A Python string may hold half a surrogate pair, and it must come back as it was.
_ERRORS = "surrogatepass"
_LARGEST_RATE = 2.0**32
_TABLE_ENDING = re.compile(r"(?i)\.(csv|tsv|txt|dat|jsonl?|parquet|pq|xlsx?|db|gz|bz2|xz|zst|lz4)$")
_RULE_ADDITIONS = {"ignore_ratings": False, "event_values": None, "event_column": None}


def _from_format_1(header: Header, arrays: Arrays) -> None:
    """Format 2 only added to it. A parameter that a file lacks keeps its neutral default."""
    if isinstance(rule := header.get("rule"), dict):
        header["rule"] = {**_RULE_ADDITIONS, **rule}


def _from_format_2(header: Header, arrays: Arrays) -> None:
    """Format 3 only added to it, too."""


def _from_format_3(header: Header, arrays: Arrays) -> None:
    """Format 4 has other defaults, so a file must say what its own were."""
    if isinstance(rule := header.get("rule"), dict):
        rule["target_event"] = None
    # It was tuned with all kinds of event alike, and with a step for each time.
    if isinstance(reading := header.get("reading") or {}, dict):
        header["reading"] = reading | {"target_event": False, "basket_column": False}
    with suppress(InvalidData):  # A header that is not valid is refused when it is read.
        _with_todays_defaults(header)
    if "item_latest" in arrays:
        arrays["days"] = arrays["day_events"] = np.empty(0, np.int64)
    if isinstance(reading := header.get("reading") or {}, dict):
        # Its log was read with quantities as ratings, with returns, and with times by name alone.
        as_read = {"quantities_as_ratings": True, "skip_returns": False, "times_by_name": True}
        header["reading"] = as_read | reading


def _with_todays_defaults(header: Header) -> None:
    parameters, tuning = _scalars(header, "parameters"), _optional(header, "tuning", dict) or {}
    chosen = set(map(str, _optional(header, "chosen", list) or ()))
    # These change no score, but only which items are listed and in what order the zeros come.
    if "fill_popular" not in chosen:
        parameters["fill_popular"] = True
    if tuning.get("allow_seen") and "repeats" not in chosen:
        parameters["repeats"] = True
    header["chosen"] = sorted(chosen.difference(_optional(tuning, "searched", list) or ()))
    penalties = {f"{name}_": parameters.get(name) for name in ("lambda_l1", "lambda_l2")}
    _scalars(header, "fitted").update({n: v for n, v in penalties.items() if v is not None})


FORMAT = ArchiveFormat("model", migrations=(_from_format_1, _from_format_2, _from_format_3))


def check_model_path(path: str | os.PathLike[str]) -> None:
    """A model replaces only a model, even a damaged one, and takes no table's name."""
    check_writable(path)
    start = first_bytes(path)
    # The first member of a zip file is named at its 30th byte.
    is_ours = start.startswith(b"PK") and start[30:].startswith(b"header.npy")
    if start and (not is_ours or b"oxicuda checkpoint" in start):
        raise InvalidConfig(
            f"{path} is no model, so no model will replace it. Choose another name, or remove it."
        )
    if _TABLE_ENDING.search(os.fspath(path)):
        raise InvalidConfig(f"{path} is named like a table. End a model's name in .npz.")


def write_model(path: File, model: Contents) -> None:
    parameters = dict(model.parameters)
    by_kind = {
        n: checks.by_kind(n, parameters.pop(n, None)) for n in ("kind_weights", "own_weights")
    }
    if not isinstance(parameters.get("half_life"), str):
        parameters["half_life"] = checks.days("half_life", parameters.get("half_life"))
    header: Header = {
        "written_by": __version__,
        "model": model.kind,
        "parameters": {name: _plain(name, value) for name, value in parameters.items()} | by_kind,
        "rule": asdict(model.rule),
        "fitted": {name: value for name, value in model.report.items() if np.isscalar(value)},
        "chosen": list(model.chosen),
        "tuning": model.tuning,
        "reading": model.reading,
        "n_events": model.n_events,
        "roles": model.roles,
        "typical_history": model.typical_history,
    }
    arrays = {
        **_id_arrays(model.items.ids),
        "item_popularity": model.popularity,
        **_weight_arrays(model.weights),
        **{name: value for name, value in model.report.items() if not np.isscalar(value)},
    }
    if (trend := model.trend) is not None:
        as_of = int(trend.as_of.astype("datetime64[us]").astype(np.int64))
        header["trend"] = {"half_life": trend.half_life, "as_of": as_of}
        arrays |= {"trend_recent": trend.recent, "trend_total": trend.total}
        arrays |= {} if trend.latest is None else {"trend_latest": trend.latest}
    if model.repeat_rates is not None:
        arrays["repeat_rates"] = model.repeat_rates
    if (activity := model.activity) is not None:
        header["n_stray"] = activity.n_stray
        arrays["item_latest"] = activity.latest
        arrays |= {"days": activity.days, "day_events": activity.day_events}
    if (kinds := model.kinds) is not None:
        header["kinds"] = kinds.names
        arrays |= {"kind_events": kinds.n_events, "kind_conversions": kinds.conversions}
        arrays["kind_rates"] = kinds.rates.ravel()
    if (table := model.table) is not None:
        header["table"] = {name: name in table.of_log for name in table.columns}
        arrays |= {f"table_{n}": column for n, column in enumerate(table.columns.values())}
    FORMAT.write(path, header, arrays)


def read_model(path: File, mapped: bool = False) -> Contents:
    """Everything in the result is checked, but for what depends on the model's class."""
    refuse_url(path)
    header, arrays = FORMAT.read(path, mapped)
    try:
        item_ids = _read_ids(arrays)
        if not (n_items := len(item_ids)):
            raise InvalidData("it has no items")
        popularity = _vector(arrays, "item_popularity", "iu", n_items).astype(np.int64)
        fitted = _scalars(header, "fitted")
        for name in arrays:
            if name.endswith("_"):
                fitted[name] = _vector(arrays, name, "biuf", n_items)
        return Contents(
            str(header.get("model")),
            _scalars(header, "parameters", dict),
            _read_rule(header.get("rule")),
            IdIndex(item_ids),
            popularity,
            _read_weights(arrays, n_items),
            fitted,
            _read_trend(header, arrays, n_items) if "trend" in header else None,
            _read_rates(arrays, "repeat_rates", n_items) if "repeat_rates" in arrays else None,
            tuple(map(str, _optional(header, "chosen", list) or ())),
            _optional(header, "tuning", dict),
            _optional(header, "reading", dict),
            _optional(header, "n_events", int),
            _read_activity(header, arrays, n_items) if "item_latest" in arrays else None,
            _read_table(header, arrays, item_ids) if "table" in header else None,
            _optional(header, "roles", dict),
            _read_kinds(header, arrays, n_items) if "kinds" in header else None,
            checks.optional_number_within(
                "its typical_history", header.get("typical_history"), 1, 1e60
            ),
        )
    except RecsysError as error:
        cause, _, _remedy = str(error).partition(". ")
        raise FORMAT.damaged(path, cause.rstrip(".")) from error


def _plain(name: str, value: Any) -> _Scalar:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, _Scalar):
        raise InvalidConfig(f"{name}={value!r} cannot be saved. Set it to a number or to text.")
    return value


def _id_arrays(ids: Ids) -> Arrays:
    if ids.dtype != object:
        return {"item_ids": ids}
    encoded = [text.encode("utf-8", _ERRORS) for text in ids]
    return {
        "item_id_bytes": np.frombuffer(b"".join(encoded), np.uint8),
        "item_id_offsets": offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded))),
    }


def _weight_arrays(weights: Weights) -> Arrays:
    if not weights.is_sparse:
        return {"weights": weights.stored}
    indptr, indices, values = weights.stored
    indptr = indptr.astype(np.int32) if len(values) < 2**31 else indptr
    return {"weights_indptr": indptr, "weights_indices": indices, "weights_data": values}


def _read_ids(arrays: Arrays) -> Ids:
    if "item_ids" in arrays:
        ids = _vector(arrays, "item_ids", "i")
        return axis_ids(ids, len(ids), "item_ids")
    text = _vector(arrays, "item_id_bytes", "u").tobytes()
    offsets = _offsets(arrays, "item_id_offsets", len(text))
    spans = map(slice, offsets[:-1].tolist(), offsets[1:].tolist())
    try:
        texts = [text[span].decode("utf-8", _ERRORS) for span in spans]
    except UnicodeDecodeError:
        raise InvalidData("item_id_bytes is not UTF-8") from None
    return axis_ids(texts, len(texts), "item_ids")


def _read_weights(arrays: Arrays, n_items: int) -> Weights:
    if "weights" in arrays:
        return Weights.checked(arrays["weights"], n_items)
    values = _vector(arrays, "weights_data", "f")
    indices = _vector(arrays, "weights_indices", "i", len(values))
    indptr = _offsets(arrays, "weights_indptr", len(values), n_items + 1)
    if len(indices) and not 0 <= indices.min() <= indices.max() < n_items:
        raise InvalidData(f"weights_indices must be from 0 to {n_items - 1:,}")
    with np.errstate(over="ignore"):
        parts = (indptr, np.int64), (indices, np.int32), (values, np.float32)
        weights = Weights(Rows(*(np.require(part, kind, ["C", "A", "W"]) for part, kind in parts)))
    falls = np.flatnonzero(indices[1:] <= indices[:-1]) + 1
    if np.isfinite(weights.largest) and among(falls, weights.stored.indptr).all():
        return weights
    # This sorts the rows of a file that another program wrote, or says what is wrong with them.
    return Weights.checked(weights.matrix, n_items)


def _read_trend(header: Header, arrays: Arrays, n_items: int) -> Trend:
    fields = _scalars(header, "trend")
    half_life = checks.positive_number("its half_life", fields.get("half_life"))
    as_of = checks.whole_number("its as_of", fields.get("as_of"), -(2**62))
    recent = _vector(arrays, "trend_recent", "f", n_items).astype(np.float64)
    total = _vector(arrays, "trend_total", "i", n_items).astype(np.int64)
    if as_of > 2**62 or not (
        np.all((recent >= 0) & (recent <= total + 1e-6 * total)) and recent.any()
    ):
        raise InvalidData("its trend is out of range")
    latest = _vector(arrays, "trend_latest", "i", n_items) if "trend_latest" in arrays else None
    return Trend(half_life, np.datetime64(as_of, "us"), recent, total, latest)


def _read_rates(arrays: Arrays, name: str, length: int) -> Any:
    rates = _vector(arrays, name, "f", length)
    if not np.all((rates >= 0) & (rates <= _LARGEST_RATE)):
        raise InvalidData(f"its {name} are out of range")
    return rates.astype(np.float32, copy=False)


def _read_kinds(header: Header, arrays: Arrays, n_items: int) -> Kinds:
    names = tuple(map(str, _optional(header, "kinds", list) or ()))
    rates = _read_rates(arrays, "kind_rates", len(names) * n_items).reshape(-1, n_items)
    conversions = _read_rates(arrays, "kind_conversions", len(names))
    return Kinds(names, _vector(arrays, "kind_events", "i", len(names)), conversions, rates)


def _read_activity(header: Header, arrays: Arrays, n_items: int) -> Activity:
    days = _vector(arrays, "days", "i")
    latest, day_events = (
        _vector(arrays, name, "i", length).astype(np.int64, copy=False)
        for name, length in (("item_latest", n_items), ("day_events", len(days)))
    )
    return Activity(latest, days, day_events, _optional(header, "n_stray", int) or 0)


def _read_table(header: Header, arrays: Arrays, ids: Ids) -> ItemTable:
    is_of_log = _scalars(header, "table")
    columns = {name: _vector(arrays, f"table_{n}", "u") for n, name in enumerate(is_of_log)}
    return ItemTable(ids, columns, tuple(filter(is_of_log.get, columns)))


def _optional(header: Header, name: str, kind: type) -> Any:
    if not isinstance(header.get(name), kind | None):
        raise InvalidData(f"its header has no valid {name!r}")
    return header.get(name)


def _read_rule(fields: Any) -> ValueRule:
    if not isinstance(fields, dict) or fields.keys() != asdict(ValueRule()).keys():
        raise InvalidData("its rule lacks a field, or has an unknown one")
    return ValueRule(**fields)


def _scalars(header: Mapping[str, Any], name: str, *or_kinds: type) -> dict[str, Any]:
    fields = header.get(name)
    if not isinstance(fields, dict) or not all(
        isinstance(v, (_Scalar, *or_kinds)) for v in fields.values()
    ):
        raise InvalidData(f"its header has no valid {name!r}")
    return fields


def _vector(arrays: Arrays, name: str, kinds: str, length: int | None = None) -> NDArray[Any]:
    if name not in arrays:
        raise InvalidData(f"it has no {name}")
    array = arrays[name]
    if array.ndim != 1 or array.dtype.kind not in kinds or length not in (None, len(array)):
        raise InvalidData(f"{name} cannot be {array.dtype} of shape {array.shape}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _offsets(arrays: Arrays, name: str, end: int, length: int | None = None) -> NDArray[Any]:
    offsets = _vector(arrays, name, "i", length)
    rises = len(offsets) and offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all()
    if not rises or offsets[-1] != end:
        raise InvalidData(f"{name} does not rise from 0 to {end:,}")
    return offsets
