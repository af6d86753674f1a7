"""Every failure is one line that names the cause, and no file is harmed."""

import warnings
from pathlib import Path

import pytest

from oxicuda_py import cli
from oxicuda_py.cli.console import with_flags
from oxicuda_py.errors import InvalidConfig, argument, warn


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("fit missing.csv -o f.npz", "missing.csv: No such file"),
        ("fit ratings.csv", "-o model.npz"),
        ("fit ratings.csv -o f.npz --l2 0", "--l2 must be a number above 0"),
        ("fit ratings.csv -o f.npz --max-iter 0", "--max-iter must be"),
        ("fit missing.csv -o f.npz --memory-limit lots", "--memory-limit must be"),
        ("fit ratings.csv -o f.npz --model ease --l1 1", "--l1 1.0 is for SLIM only"),
        ("fit ratings.csv -o f.npz --model ease --checkpoint work", "for SLIM only"),
        ("fit ratings.csv -o f.npz --user-column who", "--user-column 'who' does not name"),
        ("fit latin.csv -o f.npz", "--encoding 'cp1252'"),
        ("fit m.npz -o f.npz", "If it is a model"),
        ("fit ratings.csv -o f.npz --init ratings.csv", "not an oxicuda model"),
        # The output is checked before the input is even read.
        ("fit latin.csv -o nowhere/f.npz", "nowhere/f.npz cannot be written"),
        ("fit latin.csv -o .", "is a folder"),
        ("fit latin.csv -o -", "Only tables"),
        ("tune latin.csv -o f.npz --plot nowhere/t.png", "cannot be written"),
        ("tune latin.csv -o t.png --plot t.png", "would overwrite"),
        ("fit ratings.csv -o ./ratings.csv", "would overwrite ratings.csv"),
        ("tune ratings.csv -o soft.csv", "would overwrite ratings.csv"),
        ("recommend m.npz ratings.csv -o hard.csv", "would overwrite ratings.csv"),
        ("recommend m.npz ratings.csv --exclude-from latin.csv -o latin.csv", "would overwrite"),
        ("export m.npz -o m.npz", "would overwrite m.npz"),
        ("export m.npz -o w.xlsx", "not written with this ending"),
        ("recommend m.npz ratings.csv -o lists.db", "not written with this ending"),
        ("recommend m.npz ratings.csv -o latin.csv", "another kind of table"),
        ("fit ratings.csv -o latin.csv", "latin.csv"),
        ("refit m.npz ratings.csv -o latin.csv", "latin.csv"),
        ("tune ratings.csv -o latin.csv", "latin.csv"),
        ("recommend ratings.csv m.npz", "not an oxicuda model"),
        ("recommend m.npz --user u1", "holds no histories"),
        ("recommend m.npz ratings.csv --user nobody -o out.csv", "Unknown user: 'nobody'"),
        ("recommend m.npz ratings.csv --exclude-from latin.csv", "latin.csv: It is not utf-8"),
        ("similar m.npz 1", "Unknown item: '1'"),
        ("similar m.npz \x1b[31m[red]", r"'\x1b[31m[red]'"),
        ("explain m.npz ratings.csv --item 001", "Pick one with --user"),
        ("evaluate ratings.csv ratings.csv", "after --test"),
        ("evaluate m.npz ratings.csv --test ratings.csv --l1 1", "nothing is split or fitted"),
        ("evaluate ratings.csv --test ratings.csv --seed 1", "held out already"),
        ("evaluate ratings.csv --split random --at 2024-01-01", "--split 'time'"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(oxicuda, model, ratings, command, complaint):
    Path("latin.csv").write_bytes("user,item\nu1,é\n".encode("cp1252"))
    Path("soft.csv").symlink_to(ratings)
    Path("hard.csv").hardlink_to(ratings)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = oxicuda(command, status=1)
    [line] = [line for line in outcome.err.splitlines() if not line.startswith(("Read ", "  "))]
    assert line.startswith("error: ") and complaint in line
    assert outcome.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "command",
    ["fitt", "fit", "fit x --l1 much", "fit x --backend tpu", "recommend m -k 0", "--what"],
)
def test_a_mistake_in_usage_points_to_the_help(oxicuda, command):
    [line] = oxicuda(command, status=2).err.splitlines()
    assert line.startswith("error: ") and line.endswith(" --help.")


def test_a_warning_is_one_line(oxicuda):
    lines = oxicuda("fit ratings.csv -o f.npz --l1 1e9").err.splitlines()
    [warning] = [line for line in lines if not line.startswith(("Read", "  ", "Fitted", "Saved"))]
    assert warning.startswith("warning: Every weight is zero") and "--l1" in warning


@pytest.mark.parametrize(
    ("named", "flag"),
    [
        (argument("header", True), "--header"),
        (argument("header", False), "--no-header"),
        (argument("user_column"), "--user-column"),
        (argument("rating_column", False), "--rating-column none"),
        (argument("separator", ","), "--separator ','"),
        (argument("lambda_l2", 4.5), "--l2 4.5"),
    ],
)
def test_arguments_are_spelled_as_flags_but_users_text_is_not(named, flag):
    text = "top_k.csv has header=True and 'a top_k b'. Pass"
    assert with_flags(InvalidConfig(f"{text} {named}.")) == f"{text} {flag}."


@pytest.mark.parametrize(
    "command",
    ["", *(command.__name__ for command in cli._COMMANDS)],
)
def test_every_command_has_help(oxicuda, command):
    assert "Usage" in oxicuda(command, "--help").out


def test_a_filter_of_warnings_sees_the_plain_text():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Raise max_iter")
        warn(f"Raise {argument('max_iter')}.")
        with pytest.raises(UserWarning, match="Raise tol"):
            warn(f"Raise {argument('tol')}.")
