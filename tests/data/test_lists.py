"""A line per user, and telling it from a table."""

import pytest

import oxicuda_py as ox
from tests.data.samples import each_line
from tests.data.views import entries

LISTS = "0 10 11 12 13\n1 11\n2\n3 12 10 14\n4 13 10\n"
LISTED = {(user, item): 1 for user, *items in map(str.split, LISTS.splitlines()) for item in items}


@pytest.mark.parametrize(
    "text",
    [
        LISTS,
        LISTS.replace("\n", " \r\n"),
        LISTS.replace(" ", "\t"),
        LISTS.replace(" ", ","),
        each_line(LISTS, lambda line: ",".join([*line.split(), "", "", "", ""][:5])),
        each_line(LISTS, lambda line: line.replace(" ", "\t", 1)),
        "Training check-ins\n\n" + LISTS,
        "user items\n" + LISTS,
        "user item item item\n" + LISTS,
        "# a note\n" + LISTS + "# another\n",
        "2\n" + LISTS.replace("\n2\n", "\n"),
    ],
)
def test_a_line_per_user(read, text):
    try:
        data = read(text)
    except ox.InvalidData as error:
        assert "format='lists'" in str(error)
        assert "\t10 " in text or "user item item" in text
        data = read(text, format="lists")
    assert entries(data) == LISTED
    assert data.user_ids.tolist() == list("01234")


@pytest.mark.parametrize(
    ("text", "n_as_lists"),
    [
        ("1 10 5\n2 20 3\n3 30 4\n", 6),
        ("u1 a b\nu2 b c\n", 4),
        ("1 10 11 12\n2 20 21 22\n", 6),
        ("1 2 3 4 5 6\n2 3 4 5 6 7\n", 10),
        ("1\t10 11\n2\t12 13 14\n", 5),
        ("1 10 5\n2 20\n3 30 4\n", 5),
        ("1 10 5\n1 20\n2 30 4 8\n2 40 7 6 9\n", 10),
        ("".join(f"{n} {n + 500} {n + 900}\n" for n in range(99)) + "99 1 2 3 4\n", 202),
    ],
)
def test_lists_that_could_be_a_table_are_never_guessed(read, text, n_as_lists):
    may_be_ratings = n_as_lists == 202 or text.endswith("\n2 20\n3 30 4\n")
    with pytest.raises(ox.InvalidData, match="Mend" if may_be_ratings else "format='lists'"):
        read(text)
    assert read(text, format="lists").matrix.nnz == n_as_lists


def test_a_table_with_one_line_per_user_is_known_by_its_ratings(read):
    data = read("".join(f"{n} {n + 100} {n % 5 + 1}\n" for n in range(40)))
    assert entries(data) == {(str(n), str(n + 100)): n % 5 + 1 for n in range(40)}
    assert entries(read("1 10 5\n2 20 3\n", format="table")) == {("1", "10"): 5, ("2", "20"): 3}


@pytest.mark.parametrize(
    "text",
    [
        "1 10 5\n1 11\n2 10 3\n2 12 4\n",
        "1 10 5 881250949\n2 11 4\n3 12\n4 13 1 881250950\n",
        "user item rating\n1 10 5\n2 11\n3 12 4 x\n",
        "1 Up 5\n2 Star Wars 4\n3 The Big Sleep 3\n4 It 3\n",
    ],
)
def test_a_table_with_faulty_lines_is_never_read_as_lists(read, text):
    with pytest.raises(ox.InvalidData):
        read(text)
