"""The measure of resident blocks, at a tenth of the size that it is meant for."""

import pytest

from bench import resident_blocks
from oxicuda_py.data.synthetic import catalogue

pytestmark = [pytest.mark.emulator, pytest.mark.usefixtures("emulated_cuda")]


def test_a_card_of_8_gb_is_filled_with_blocks_and_a_far_smaller_one_is_not(monkeypatch):
    X = catalogue(100_000)
    monkeypatch.setattr(resident_blocks, "SAMPLED_COLUMNS", 1000)
    found = resident_blocks.resident_blocks(X)
    assert [(card.resident, card.met) for card in found] == [(46 * 16, True), (132 * 16, True)]
    monkeypatch.setattr(resident_blocks, "CARD_BYTES", 10**9)
    assert not any(card.met for card in resident_blocks.resident_blocks(X))
