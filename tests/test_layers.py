"""Imports point one way, as docs/architecture.md has it."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "oxicuda_py"
TOP_DOWN = ["cli", "evaluation", "models", "training", "data", "backends", "host"]


@pytest.mark.parametrize("layer", TOP_DOWN)
def test_a_layer_imports_none_above_it(layer):
    text = "".join(path.read_text("utf-8") for path in (PACKAGE / layer).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) oxicuda_py\.(\w+)", text))
    assert imported
    assert not imported & set(TOP_DOWN[: TOP_DOWN.index(layer)])
