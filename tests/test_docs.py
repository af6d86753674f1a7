"""The manual's examples run, its links lead somewhere, and what is generated in it is current."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from bench import report
from docs import generate
from oxicuda_py.cli import main
from tests import logs
from tests.manual import DOCS, ROOT, examples, write_files_of

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=name_of)
def test_the_examples_run_without_a_warning(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_files_of(page)
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            status, messages = main(example), capsys.readouterr().err
            assert status == 0 and "warning" not in messages, (example, messages)


@pytest.mark.parametrize("fade", [None, 0.5])
@pytest.mark.parametrize("log", [logs.shop, logs.browsing])
def test_the_recipe_for_an_exported_table_gives_the_models_scores(log, fade):
    recipe = next(e for e in examples(DOCS / "guides" / "serving.md") if "def scores_from" in e)
    exec(recipe.partition("\n\n\nhistory =")[0], names := {})
    events = log()
    model = ox.SLIM(fade=fade, half_life=20, popularity_blend=2, rarity_shift=0.1, repeat_weight=1)
    if "event" in events:
        model.set_params(kind_weights={"view": 0.5, "cart": -1, "buy": 3})
    weights = pd.concat(model.fit(events).weight_batches())
    events["age"] = events.groupby("user")["timestamp"].rank("dense", ascending=False) - 1
    for user in range(5):
        scores = names["scores_from"](weights, events[events["user"] == user], fade)
        expected = model.predict(events.drop(columns="age"), users=user)
        assert np.allclose(scores.reindex(model.item_ids_, fill_value=0), expected, atol=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in map(generate.anchor_of, headings)


def test_the_contents_list_every_page():
    linked = re.findall(r"\]\((.*?)\)", (DOCS / "README.md").read_text("utf-8"))
    assert {DOCS / file for file in (*linked, "README.md")} == set(PAGES[1:])


@pytest.mark.parametrize("page", generate.PAGES, ids=lambda page: page.name)
def test_the_reference_is_current(page):
    assert page.read_text("utf-8") == generate.text_of(page), "Run `make reference`."


def test_the_page_on_model_files_has_every_field(tmp_path):
    model = ox.SLIM(half_life=5).fit(logs.browsing(), item_features=logs.catalogue())
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as file:
        header = json.loads(file["header"].tobytes())
        fields = {re.sub(r"\d+$", "0", name) for name in file} | header.keys()
    page = (DOCS / "reference" / "model-files.md").read_text("utf-8")
    assert f"## Format {header['version']}" in page
    assert fields | header["rule"].keys() <= set(re.findall(r"`(\w+)`", page))


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_tables_of_figures_are_those_of_the_recorded_run(page):
    results = json.loads(report.RESULTS.read_text("utf-8"))
    assert report.filled(page, results) == page.read_text("utf-8")


def test_every_page_with_a_table_of_figures_is_filled():
    with_slots = (page for page in PAGES if report.SLOT.search(page.read_text("utf-8")))
    assert {page.resolve() for page in with_slots} == set(report.PAGES)
