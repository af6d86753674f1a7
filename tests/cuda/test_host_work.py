"""The measure of what the host does, on small data. Its times are not tested."""

import pytest

from bench import host_work
from bench.replay import replaying, weights_like
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.training import arrangement

pytestmark = pytest.mark.emulator


@pytest.fixture
def replayed(emulated_cuda, monkeypatch):
    X = 2 * catalogue(3000)
    weights = weights_like(X, 40_000)
    monkeypatch.setattr(host_work, "VALIDATED_USERS", 100)
    with replaying(X, weights):
        yield X, weights


def test_the_bytes_meet_their_targets(replayed):
    assert host_work.fit_figures(*replayed)[1].met
    assert host_work.search_figure(*replayed).met


def test_work_that_leaves_the_device_misses_them(replayed, monkeypatch, capsys):
    X, weights = replayed
    monkeypatch.setattr(arrangement, "sorting_bytes", lambda *_: 2**60)
    monkeypatch.setattr(host_work, "MOST_CROSSING", 1 + 0.9 * X.nnz / (X.nnz + weights.nnz))
    assert not host_work.shown(host_work.fit_figures(X, weights)[1:])
    assert "MISSED" in capsys.readouterr().out
