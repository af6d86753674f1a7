"""How functions are compiled.

Nothing uses fast-math: every sum has the order that its source shows, so results repeat exactly.
"""

from numba import njit

# Called from Python. Releases the GIL, and is cached on disk together with all that it calls.
entry_point = njit(cache=True, nogil=True, error_model="numpy")

# Called from compiled code only. It cannot allocate, so it pays for no reference counts.
ROUTINE_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
routine = njit(no_cpython_wrapper=True, **ROUTINE_OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **ROUTINE_OPTIONS)
