"""Imports point one way, as docs/internals/architecture.md has it."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "oxicuda_py"
TOP_DOWN = [
    "cli",
    "tuning",
    "models",
    "evaluation",
    "ridge",
    "serving",
    "training",
    "io",
    "data",
    "backends",
    "native",
    "sparse",
    "host",
]


def text_of(folder):
    return {path: path.read_text("utf-8") for path in (PACKAGE / folder).rglob("*.py")}


@pytest.mark.parametrize("layer", TOP_DOWN)
def test_a_layer_imports_none_above_it(layer):
    imported = set(
        re.findall(r"(?:from|import) oxicuda_py\.(\w+)", "".join(text_of(layer).values()))
    )
    assert imported
    assert not imported & set(TOP_DOWN[: TOP_DOWN.index(layer)])


def test_no_two_classes_share_a_name():
    nodes = (node for text in text_of(".").values() for node in ast.walk(ast.parse(text)))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert names.most_common(1)[0][1] == 1, names.most_common(3)


def test_a_solver_is_named_only_in_its_homes_and_the_tables():
    naming = {
        path.relative_to(PACKAGE).as_posix()
        for path, text in text_of(".").items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Constant) and node.value in ("gram", "residual")
    }
    assert naming == {
        "parameters.py",
        "training/solvers.py",
        "backends/profiles.py",
        "backends/cpu/backend.py",
        "backends/cuda/backend.py",
        "backends/cuda/selfcheck.py",
    }
