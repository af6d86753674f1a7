import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.cli import main


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.reader(io.StringIO(self.out, newline="")))

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def oxicuda(capsys):
    """Runs the command in this process. The first argument is split at spaces, the others not."""

    def run(line, *words, status=0):
        returned = main([*line.split(), *map(str, words)])
        outcome = Outcome(*capsys.readouterr())
        assert returned == status, outcome.err
        return outcome

    return run


@pytest.fixture(autouse=True)
def ratings(tmp_path, monkeypatch):
    """ratings.csv in a fresh working folder: 120 users, in three groups of taste, and 30 items."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [
        (
            f"u{user}",
            f"{10 * (user % 3) + item:03}",
            rng.integers(1, 6),
            1_700_000_000 + 86_400 * day,
        )
        for user in range(120)
        for day, item in enumerate(rng.choice(10, 6, replace=False))
    ]
    pd.DataFrame(rows, columns=["user", "item", "rating", "time"]).to_csv(
        "ratings.csv", index=False
    )
    return Path("ratings.csv")


@pytest.fixture
def data(ratings):
    return ox.read_interactions(ratings)


@pytest.fixture
def model(data):
    """Also saved, as m.npz."""
    fitted = ox.SLIM(lambda_l1=1, lambda_l2=20).fit(data)
    fitted.save("m.npz")
    return fitted
