"""The popular fill and the metrics, on lists that are worked out by hand."""

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.selfcheck.sample import Mismatch
from oxicuda_py.backends.resident import Answers
from oxicuda_py.sparse.rows import Rows

# A user with a full list, one with room, one who may score below 0, and one who has seen too much.
_HISTORIES = [[1, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, -1, 0, 0, 0], [1, 1, 0, 1, 1]]
_RANKED = [[1, 2, 3], [3, 0, 1], [0, 2, 3], [2, -1, -1]]
_SCORES = [[3, 2, 1], [1, 0, 0], [0, 0, 0], [0, -np.inf, -np.inf]]
_FILLED = [[1, 2, 3], [3, 2, 1], [0, 2, 3], [2, -1, -1]]
_RELEVANT = [[0, 0, 1, 1, 1], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1], [0, 0, 1, 0, 0]]
_DISCOUNTS, _IDEAL_DCG, _N_RELEVANT = [4, 2, 1], [7, 4, 4, 6], [3, 1, 1, 2]
_METRICS = [
    [2 / 3, 3 / 7, 2 / 3, (1 / 2 + 2 / 3) / 3, 1 / 2, 1],
    [1, 1, 1 / 3, 1, 1, 1],
    [0, 0, 0, 0, 0, 0],
    [1 / 2, 4 / 6, 1 / 3, 1 / 2, 1, 1],
]


def check_lists(backend: CudaBackend) -> None:
    gpu = backend.gpu
    with gpu.active():
        histories, relevant = (
            gpu.upload(Rows.of(sp.csr_array(rows))) for rows in (_HISTORIES, _RELEVANT)
        )
        lists, scores = gpu.to_device(_RANKED, np.int32), gpu.to_device(_SCORES, np.float32)
        order = gpu.to_device([4, 3, 2, 1, 0], np.int32)
        backend.lists.fill(lists, scores, histories, histories, order, longest=4)
        if not np.array_equal(lists.get(), _FILLED):
            raise Mismatch("the popular fill differs from the reference")

        counts, times_listed = gpu.to_device(_N_RELEVANT, np.int32), gpu.cupy.zeros(5, np.int32)
        ideal, discounts = (gpu.to_device(each, np.float64) for each in (_IDEAL_DCG, _DISCOUNTS))
        answers = Answers(relevant, counts, counts, ideal)
        metrics = backend.lists.measure(lists, answers, discounts, 3, times_listed).get()
        if metrics.T.tolist() != _METRICS or times_listed.get().tolist() != [1, 2, 4, 3, 0]:
            raise Mismatch("the metrics differ from the reference")
