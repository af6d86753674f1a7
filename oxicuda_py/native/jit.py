"""How functions are compiled, and cached on disk.

Nothing uses fast-math: every sum has the order that its source shows, so results repeat exactly.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])


class _Part(JITCodeLibrary):
    """A routine's code. Numba would optimize and assemble it alone, and again in every caller."""

    codegen = SimpleNamespace(set_env=lambda *_: None)
    _optimize_functions = _optimize_final_module = lambda *_: None  # Its entry point does this.

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _RoutineCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


# A routine is called from compiled code only. It cannot allocate, so it pays for no reference
# counts. It must not return an array to an entry point, which would release it once too often.
ROUTINE_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
ROUTINE_OPTIONS["pipeline_class"] = _RoutineCompiler
routine = njit(no_cpython_wrapper=True, **ROUTINE_OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **ROUTINE_OPTIONS)


def entry_point(function: Function) -> Function:
    """Called from Python. Releases the GIL, and is cached together with all that it calls."""
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError, OSError):  # no folder can be written, so each process compiles
        compiled._cache = _OptionalCache(function)
    return compiled


class _OptionalCache(FunctionCache):
    """Numba's cache, except that a damaged or full one causes a compilation and not an error."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # pickle raises many kinds for a damaged file
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or an index that is damaged and read-only
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba's own key misses a change in another file, whose functions are compiled into this.
        return super()._index_key(signature, codegen), digest_of_compiled_sources()


def cache_folder() -> Path | None:
    """The folder under which compiled code is kept, or None if none can be written."""
    kept_in = entry_point(cache_folder).stats.cache_path  # type: ignore[attr-defined]
    return kept_in and Path(kept_in).parent


_say_once = cache(logging.getLogger("oxicuda_py").warning)


def announce(module: str) -> None:
    _say_once(
        "Compiling for this machine, which can take a minute. Later runs reuse the result, and "
        "`oxicuda compile` makes it ahead."
    )
    if (part := module.rpartition(".")[2]) in ("solver", "ranker"):  # The others take little time.
        _say_once(f"Compiling the {part}.")


class _CompileNotice(event.Listener):
    """Says why a call is slow. Code that comes from the cache causes no event."""

    def on_start(self, started: Any) -> None:
        if (module := started.data["dispatcher"].py_func.__module__).startswith(__package__):
            announce(module)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@cache
def digest_of_compiled_sources() -> str:
    folder = Path(__file__).parent
    paths = [*sorted(folder.rglob("*.py")), folder.parent / "sparse" / "rows.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a compiling thread
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
