"""The inverse of a positive definite matrix, in place and in n³ operations.

Cholesky factorisation, triangular inversion and the product of the inverses are fused into one
sweep. Each step takes a block K of pivots, with A_KK = LLᵀ and Z = A_·K L⁻ᵀ, and sets

    A_ij −= Z_i Z_jᵀ        A_iK = Z_i L⁻¹        A_KK = −L⁻ᵀL⁻¹

on the lower triangle, which leaves −A⁻¹. The libraries see only tiles, never the whole matrix:
OpenBLAS's threaded Cholesky crashes at 40,000 rows, and cuBLAS's indices may end at 2³¹.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement, pairwise

from oxicuda_py.backends.algebra import Algebra, Array


def block_size(n: int) -> int:
    """Wide blocks pass over the matrix less often, but add 2n² operations for each pivot in one."""
    return 256 if n < 8_000 else 512


def workspace_bytes(algebra: Algebra, n: int, n_workers: int) -> int:
    """Beside a float32 matrix: Z, the pivot block's factors, and a few tiles for each worker."""
    block, tile = min(n, block_size(n)), min(n, algebra.tile)
    n_tasks = (n // algebra.tile + 2) ** 2 // 2
    return 4 * (n * block + 8 * block**2 + 4 * tile**2 * min(n_workers, n_tasks))


def negated_inverse(algebra: Algebra, matrix: Array, progress: Callable[[float], None]) -> bool:
    """Overwrite a symmetric matrix with −matrix⁻¹. False if it is not positive definite."""
    n = len(matrix)
    block = block_size(n)
    for first in range(0, n, block):
        pivots = slice(first, min(first + block, n))
        if not _sweep(algebra, matrix, pivots):
            return False
        progress(pivots.stop / n)
    _mirror_lower_triangle(algebra, matrix)
    return True


def _sweep(algebra: Algebra, matrix: Array, pivots: slice) -> bool:
    lower = algebra.cholesky(matrix[pivots, pivots])
    if lower is None:
        return False
    inverse = algebra.solve_lower(lower, algebra.xp.eye(len(lower), dtype=matrix.dtype))
    spans = _spans(0, pivots.start, algebra.tile) + _spans(pivots.stop, len(matrix), algebra.tile)

    def scale_panel(span: slice) -> Array:
        # Z_i, and the pivots' own entries. Above the pivots, they are stored as their mirror image.
        if span == pivots:
            matrix[pivots, pivots] = -algebra.row_products(inverse.T, inverse.T)
            return None
        panel = matrix[pivots, span].T if span.start < pivots.start else matrix[span, pivots]
        scaled = algebra.row_products(panel, inverse)
        panel[...] = algebra.row_products(scaled, inverse.T)
        return scaled

    z = algebra.map(scale_panel, [*spans, pivots])

    def update_tile(pair: tuple[int, int]) -> None:
        column, row = pair
        tile = matrix[spans[row], spans[column]]
        tile -= algebra.row_products(z[row], z[column])

    algebra.map(update_tile, list(combinations_with_replacement(range(len(spans)), 2)))
    return True


def _mirror_lower_triangle(algebra: Algebra, matrix: Array) -> None:
    xp = algebra.xp

    def mirror(pair: tuple[slice, slice]) -> None:
        columns, rows = pair
        tile = matrix[rows, columns]
        if rows == columns:
            tile[...] = xp.tril(tile) + xp.tril(tile, k=-1).T
        else:
            matrix[columns, rows] = tile.copy().T

    spans = _spans(0, len(matrix), algebra.tile)
    algebra.map(mirror, list(combinations_with_replacement(spans, 2)))


def _spans(start: int, stop: int, length: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*range(start, stop, length), stop])]
