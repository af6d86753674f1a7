"""Ratings, times, duplicates, thresholds and minimum counts."""

from itertools import product

import numpy as np
import pytest

import oxicuda_py as ox
from tests.data.views import entries, seen, times


def column(name, cells, separator=";"):
    rows = [("user", "item", name), *(("u", f"i{n}", cell) for n, cell in enumerate(cells))]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("rule", "by_line", "by_time"),
    [("last", 2, 5), ("first", 1, 2), ("max", 5, 5), ("sum", 8, 8), ("mean", 8 / 3, 8 / 3)],
)
def test_duplicates_merge_by_the_rule(read, rule, by_line, by_time):
    text = "user,item,rating,time\nu1,a,1,20\nu2,a,4,5\nu1,a,5,30\nu1,b,3,5\nu1,a,2,10\n"
    for options, value in (({}, by_time), ({"time_column": False}, by_line)):
        expected = {("u1", "a"): np.float32(value), ("u1", "b"): 3, ("u2", "a"): 4}
        assert entries(read(text, duplicates=rule, **options)) == expected
    seconds = "10" if rule == "first" else "30"
    assert times(read(text, duplicates=rule))["u1", "a"] == f"1970-01-01T00:00:{seconds}"


def test_a_pair_without_a_rating_counts_once_unless_summed(read):
    text = "u1,a\nu1,a\nu1,b\n"
    assert entries(read(text)) == {("u1", "a"): 1, ("u1", "b"): 1}
    assert entries(read(text, duplicates="sum")) == {("u1", "a"): 2, ("u1", "b"): 1}
    assert entries(read(text, duplicates="sum", threshold=2, binary=True)) == {("u1", "a"): 1}
    with pytest.raises(ox.InvalidConfig, match="needs ratings"):
        read(text, threshold=2)


def test_zero_and_low_ratings_are_seen_and_binary_counts_a_zero(read):
    text = column("rating", ["0", "0.7", "0.6", "-1"])
    assert list(entries(read(text))) == [("u", "i1"), ("u", "i2"), ("u", "i3")]
    assert list(entries(read(text, binary=True)).values()) == [1, 1, 1, 1]
    assert entries(read(text, threshold=0.7)) == {("u", "i1"): np.float32(0.7)}
    assert entries(read(text, threshold=0.7, binary=True)) == {("u", "i1"): 1}
    assert len(seen(read(text, threshold=0.7))) == 4
    with pytest.raises(ox.InvalidData, match=r"no rating is above 0\.7"):
        read(text, threshold=4)


@pytest.mark.parametrize(
    ("cell", "binary"),
    [
        *product(["nan", "NaN", "inf", "-inf", "1e39", "4 stars", "1,2,3"], [False, True]),
        *product(["", "n/a"], [False]),
    ],
)
def test_a_rating_that_is_no_finite_number_names_its_line(read, cell, binary):
    with pytest.raises(ox.InvalidData, match="Line 4: the rating is"):
        read(column("rating", ["1", "1", cell]), binary=binary)


@pytest.mark.parametrize("text", ["u1,a,nan\n", "u1,a,nan\nu1,b,2\n", "u1,a,inf\nu1,b,2\nu2,b,2\n"])
def test_a_first_row_with_nan_is_no_header(read, text):
    with pytest.raises(ox.InvalidData, match="Line 1: the rating is"):
        read(text)


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["+4", " 4.0 ", "4.", ".5", "1e2", "−2"], {}, [4, 4, 4, 0.5, 100, -2]),
        (["TRUE", "true"], {}, [1, 1]),
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1,234", "1,000,000"], {}, [1234, 1e6]),
        (["1.234,5", "2"], {}, [1234.5, 2]),
        (["1\u00a0234", "2"], {}, [1234, 2]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1.234"], {"decimal": ","}, [1234]),
    ],
)
def test_numbers_as_people_write_them(read, cells, options, values):
    assert read(column("rating", cells), **options).matrix.data.tolist() == pytest.approx(values)


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_a_mark_that_could_be_either_is_refused(read, cell):
    with pytest.raises(ox.InvalidData, match=r"Line 3: .*decimal="):
        read(column("rating", ["5", cell]))


def test_mixed_decimal_marks_are_refused(read):
    with pytest.raises(ox.InvalidData, match="Line 3: the rating is '3,5'"):
        read(column("rating", ["4.5", "3,5"]))


@pytest.mark.parametrize(
    "cell",
    [
        *("1706711400", "1706711400.0", "1706711400000", "1706711400000000", "1706711400000000000"),
        *("202401311430", "2024-01-31 14:30:00.0 +0000 UTC", "2024-01-31 17:30:00 +0300 +03"),
        *("2024-01-31T15:30:00+01:00[Europe/Paris]", "Wed Jan 31 2024 15:30:00 GMT+0100 (CET)"),
        *("1,706,711,400", "20240131143000", "45322.6041666667"),
        *("2024-01-31 14:30", "2024-01-31T14:30:00Z", "2024-01-31T15:30:00+01:00"),
        *("2024-01-31 14:30:00 UTC", "2024-01-31 09:30:00.000 -0500", "2024/1/31 14:30"),
        *("31/01/2024 14:30", "1/31/2024 2:30 PM", "1/31/24, 2:30\u202fpm", "31.01.2024 14:30:00"),
        *("31 Jan 2024 14:30", "January 31, 2024 2:30 PM", "31-JAN-24 14:30", "20240131T143000Z"),
        *(
            "Wed, 31 Jan 2024 14:30:00 GMT",
            "Wed Jan 31 14:30:00 +0000 2024",
            "Jan 31st, 2024 14:30",
        ),
    ],
)
def test_times_as_people_write_them(read, cell):
    for text in (column("date", [cell, cell]), column("date", [cell, cell]).split("\n", 1)[1]):
        if cell.startswith("45322") and not text.startswith("user"):
            continue  # without a header it could be a play count, and is refused
        assert set(times(read(text)).values()) == {"2024-01-31T14:30:00"}


@pytest.mark.parametrize(
    ("cells", "time_format"),
    [
        (["01/02/2024", "13/02/2024"], None),
        (["2/1/2024", "2/13/2024"], None),
        (["20240201", "20240213"], None),
        (["2024020100", "2024021300"], None),
        (["20240201", "202402130000"], None),
        (["2024-02-01", "Feb 13, 2024"], None),
        (["2024-02-01T01:00:00+01:00", "2024-02-13 00:00"], None),
        (["1706745600", "1707782400000"], None),
        (["24/02/01", "24/02/13"], "ymd"),
        (["01.02.24", "13.02.24"], "dmy"),
        (["01022024", "13022024"], "%d%m%Y"),
    ],
)
def test_the_whole_column_decides_the_order_of_a_date(read, cells, time_format):
    data = read(column("date", cells), time_format=time_format)
    assert list(times(data).values()) == ["2024-02-01T00:00:00", "2024-02-13T00:00:00"]


@pytest.mark.parametrize(
    ("cells", "complaint"),
    [
        (["01/01/2024", "01/02/2024"], "Line 3: .*time_format='dmy' or time_format='mdy'"),
        (["13/02/24", "14/02/24"], "Line 2: .*time_format='dmy' or time_format='ymd'"),
        (["13/02/2024", "02/13/2024"], "Line 3: the time is '02/13/2024'"),
        *(
            (["2024-01-31", cell], "Line 3: the time is .*time_column=False")
            for cell in (
                "",
                "now",
                "14:30",
                "March 5",
                "2024-02-30",
                "2024-13-01",
                "1e30",
                "2024-01-31 14:30 GMT+2",
            )
        ),
    ],
)
def test_a_doubtful_time_is_refused(read, cells, complaint):
    with pytest.raises(ox.InvalidData, match=complaint):
        read(column("date", cells))
    assert read(column("date", cells), time_column=False).times is None


@pytest.mark.parametrize("seed", range(5))
def test_minimum_counts_hold_for_all_that_is_left(seed):
    dense = np.random.default_rng(seed).random((60, 40)) < 0.1
    users, items = np.ones(60, bool), np.ones(40, bool)
    for _ in range(100):
        users &= dense[:, items].sum(axis=1) >= 3
        items &= dense[users].sum(axis=0) >= 4
    data = ox.read_interactions(dense, min_user_count=3, min_item_count=4)
    assert data.user_ids.tolist() == np.flatnonzero(users).tolist()
    assert data.item_ids.tolist() == np.flatnonzero(items).tolist()
    assert np.array_equal(data.matrix.toarray(), dense[users][:, items])


def test_minimum_counts_come_after_the_threshold(read):
    text = "user,item,rating\nu1,a,5\nu1,b,5\nu1,c,1\nu2,a,5\nu2,b,1\n"
    data = read(text, threshold=4, min_user_count=2)
    assert entries(data) == {("u1", "a"): 5, ("u1", "b"): 5}
    assert ("u1", "c") in seen(data)
    with pytest.raises(ox.InvalidNumUsers, match="min_user_count=4"):
        read(text, min_user_count=4)
