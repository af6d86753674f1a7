"""A device judges a trial as the reference does on the host."""

import pytest

from oxicuda_py.backends.selection import select_backend
from oxicuda_py.models import device_trials
from tests.judging_checks import CASES, check_judging

pytestmark = pytest.mark.parametrize(
    "backend",
    [
        pytest.param("emulated_cuda", marks=pytest.mark.emulator),
        pytest.param("real_cuda", marks=pytest.mark.gpu),
    ],
    indirect=True,
)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("form", ["sparse", "dense"])
def test_the_metrics_have_the_bits_of_the_hosts(backend, case, form):
    check_judging(select_backend(backend), [case], dense=form == "dense")


def test_one_judge_takes_exam_after_exam_in_batches_of_users(backend, monkeypatch):
    monkeypatch.setattr(device_trials, "_RESULTS_PER_BATCH", 100)
    check_judging(select_backend(backend), ["a pool", "trend", "popular"])
