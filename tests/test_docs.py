"""The manual's examples run, and its links lead somewhere."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bench import report
from bench.datasets import shaped_like
from oxicuda_py.cli import main
from tests import logs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run.*\n)?```(python|sh)\n((?s:.*?))```")


def examples(page):
    """In order: Python blocks, and the lines of shell blocks that call the command."""
    for excuse, language, text in BLOCK.findall(page.read_text("utf-8")):
        if not excuse and language == "python":
            yield text
        elif not excuse:
            lines = (shlex.split(line, comments=True) for line in text.splitlines())
            yield from (words[1:] for words in lines if words[:1] == ["oxicuda"])


def write_ratings():
    rng = np.random.default_rng(0)
    users, items = shaped_like(600, 400, 30_000).nonzero()
    ratings = pd.DataFrame({"user": users, "item": items, "rating": rng.integers(1, 6, len(users))})
    ratings["timestamp"] = 1_700_000_000 + rng.permutation(len(users))
    ratings.to_csv("ratings.csv", index=False)
    held_out = rng.random(len(users)) < 0.2
    ratings[~held_out].to_csv("train.csv", index=False)
    ratings[held_out].to_csv("test.csv", index=False)


def write_orders_and_clicks():
    """Monthly files, with guests and returns among their rows."""
    orders = logs.shop().rename(columns={"user": "customer", "item": "product"})
    orders["quantity"] = np.where(orders.index % 50, 2, -1)
    orders["customer"] = orders["customer"].astype("Int64").mask(orders.index % 30 == 0)
    Path("orders").mkdir()
    for month, rows in orders.groupby(orders["timestamp"] // (30 * logs.DAY)):
        rows.to_csv(f"orders/{month}.csv", index=False)
    logs.sessions().to_csv("clicks.csv", index=False)


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda page: page.name)
def test_the_examples_run_without_a_warning(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_ratings()
    write_orders_and_clicks()
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            status, messages = main(example), capsys.readouterr().err
            assert status == 0 and "warning" not in messages, (example, messages)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_tables_of_figures_are_those_of_the_recorded_run(page):
    results = json.loads(report.RESULTS.read_text("utf-8"))
    assert report.SLOT.search(page.read_text("utf-8"))
    assert report.filled(page, results) == page.read_text("utf-8")
