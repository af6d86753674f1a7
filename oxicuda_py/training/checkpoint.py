"""A folder of finished columns, from which an interrupted fit resumes.

`checkpoint.npz` says which fit the folder belongs to, and each `columns-*.npz` holds some columns
and names that fit again. Every file appears whole or not at all, so a kill at any moment loses only
unsaved work.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from oxicuda_py.errors import InvalidConfig, argument, warn
from oxicuda_py.host.archive import ArchiveFormat, Arrays, Header
from oxicuda_py.host.files import PARTIAL_SUFFIX
from oxicuda_py.parameters import BACKENDS, SlimParameters, Stage, defaults, values_at
from oxicuda_py.sparse.rows import Rows, offsets_of
from oxicuda_py.training.batching import Start
from oxicuda_py.training.columns import Results, SolvedColumns
from oxicuda_py.training.plan import Plan
from oxicuda_py.training.solvers import SOLVERS

MANIFEST = "checkpoint.npz"
SAVE_SECONDS = 2.0
SAVE_BYTES = 2**25

_INPUTS = ("data", "linear term")  # the parts of a fit's identity that are no argument
_UNNAMED = {"lambda_l1": 0.01, "lambda_l2": 1.0}  # The format leaves these out of a fingerprint.
_PER_COLUMN = {
    "columns": np.int32,
    "lengths": np.int64,
    "converged": np.bool_,
    "n_updates": np.int64,
    "max_step": np.float32,
}
_PER_WEIGHT = {"indices": np.int32, "values": np.float32}


def _from_format_1(header: Header, arrays: Arrays) -> None:
    if arrays:
        header["part_of"] = None  # that format did not name the fit, so a part is trusted


FORMAT = ArchiveFormat("checkpoint", migrations=(_from_format_1,))


class Checkpoint:
    def __init__(
        self,
        folder: Any,
        matrix: sp.csr_array,
        parameters: SlimParameters,
        start: Start | None,
        linear_term: Rows | None,
    ) -> None:
        """Check that the folder is new or belongs to this fit. Nothing is written yet."""
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise InvalidConfig(
                f"{argument('checkpoint')} must be the path of a folder, not {folder!r}."
            )
        self._folder = Path(folder)
        self._n_items = matrix.shape[1]
        self._identity = {
            "data": _digest(Rows.of(matrix), self._n_items),
            "init": None if start is None else _digest(start.downloaded(), self._n_items),
            **values_at(parameters, Stage.PROBLEM, Stage.WEIGHTS),
        }
        if linear_term is not None:
            self._identity["linear term"] = _digest(linear_term, self._n_items)
        # Defaults are left out, so that a parameter of a later release does not change it.
        unusual = dict(self._identity.items() - (defaults(SlimParameters) | _UNNAMED).items())
        self._fingerprint = hashlib.sha256(json.dumps(unusual, sort_keys=True).encode()).hexdigest()
        self._recorded = self._read_manifest()

    def resumed(self, requested: SlimParameters) -> SlimParameters:
        """With the backend and solver that began the fit, since others would give other bits."""
        if self._recorded is None:
            return requested
        for name, recorded in self._recorded.items():
            if getattr(requested, name) not in ("auto", recorded):
                warn(f"Resuming with the {name} {recorded!r}, which began this checkpoint.")
        return replace(requested, **self._recorded)

    def open(self, plan: Plan) -> Iterator[SolvedColumns]:
        """Claim the folder if it is new, and yield the columns that it holds."""
        if self._recorded is None:
            self._claim({"backend": plan.backend, "solver": plan.solver})
        held = np.zeros(self._n_items, np.bool_)
        for path in sorted(self._folder.glob("columns-*.npz")):
            solved = self._read_part(path)
            if not held[solved.columns].any():  # two runs at once may have saved the same columns
                held[solved.columns] = True
                yield solved

    def record(self, results: Results) -> Results:
        """Pass the results on, saving them every few seconds and when the fit ends or fails."""
        unsaved: list[SolvedColumns] = []
        n_bytes, last_save = 0, time.monotonic()
        try:
            for solved in results:
                unsaved.append(solved)
                n_bytes += solved.weights.nbytes
                if n_bytes > SAVE_BYTES or time.monotonic() - last_save >= SAVE_SECONDS:
                    self._save(unsaved)
                    unsaved, n_bytes, last_save = [], 0, time.monotonic()
                yield solved
        finally:
            results.close()
            self._save(unsaved)

    def _save(self, parts: list[SolvedColumns]) -> None:
        if not parts:
            return
        pieces = (
            (columns, weights.lengths, converged, n_updates, max_step, *weights[1:])
            for columns, weights, converged, n_updates, max_step in parts
        )
        joined = map(np.concatenate, zip(*pieces, strict=True))
        arrays = dict(zip((*_PER_COLUMN, *_PER_WEIGHT), joined, strict=True))
        path = self._folder / f"columns-{parts[0].columns[0]}.npz"
        FORMAT.write(path, {"part_of": self._fingerprint}, arrays)

    def _claim(self, choices: dict[str, str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        header = {"fit": self._identity, **choices}
        try:
            FORMAT.write(self._folder / MANIFEST, header, {}, only_if_new=True)
        except FileExistsError:  # another run has claimed it since this one looked
            if self._read_manifest() != choices:
                raise InvalidConfig(
                    f"Another run has just begun this fit in {self._folder}, on another backend or "
                    "solver. Start this one again to join it, or give another folder."
                ) from None

    def _read_manifest(self) -> dict[str, Any] | None:
        folder, manifest = self._folder, self._folder / MANIFEST
        # In this order, since another run may write its manifest at any moment.
        is_in_use = folder.exists() and (
            not folder.is_dir() or any(p.suffix != PARTIAL_SUFFIX for p in folder.iterdir())
        )
        if not manifest.exists():
            if is_in_use:
                raise InvalidConfig(
                    f"{folder} exists and is not a checkpoint. Give a new or an empty folder."
                )
            return None
        header, _ = FORMAT.read(manifest)
        if (
            not isinstance(header.get("fit"), dict)
            or header.get("backend") not in BACKENDS[1:]
            or header.get("solver") not in tuple(SOLVERS)
        ):
            raise FORMAT.damaged(manifest, "it does not say which fit it belongs to")
        recorded = defaults(SlimParameters) | header["fit"]
        known = self._identity.keys() | header["fit"].keys()
        if other := [name for name in known if recorded.get(name) != self._identity.get(name)]:
            names = ", ".join(name if name in _INPUTS else argument(name) for name in sorted(other))
            raise InvalidConfig(
                f"The checkpoint in {folder} belongs to another fit, which differs in its "
                f"{names}. Repeat that fit to resume it, or give another folder."
            )
        return {"backend": header["backend"], "solver": header["solver"]}

    def _read_part(self, path: Path) -> SolvedColumns:
        header, arrays = FORMAT.read(path)
        if header.get("part_of", "") not in (None, self._fingerprint):
            raise InvalidConfig(
                f"{path} holds columns of another fit. Delete it, and they will be solved again."
            )
        for name, dtype in (_PER_COLUMN | _PER_WEIGHT).items():
            like = "columns" if name in _PER_COLUMN else "indices"
            array = arrays.get(name)
            if array is None or array.dtype != dtype or array.shape != (arrays[like].size,):
                raise FORMAT.damaged(path, f"its {name} are missing or malformed")
        columns, lengths, converged, n_updates, max_step = (arrays[name] for name in _PER_COLUMN)
        weights = Rows(offsets_of(lengths), arrays["indices"], arrays["values"])
        if (
            any(((a < 0) | (a >= self._n_items)).any() for a in (columns, lengths, weights.indices))
            or weights.indptr[-1] != len(weights.indices)
            or len(np.unique(columns)) != len(columns)
            or not np.isfinite(weights.values).all()
        ):
            raise FORMAT.damaged(path, "its indices or weights are out of range")
        return SolvedColumns(columns, weights, converged, n_updates, max_step)


def _digest(rows: Rows, width: int) -> str:
    digest = hashlib.sha256(f"{rows.n_rows} {width}".encode())
    for array in rows:
        digest.update(array.data)
    return digest.hexdigest()
