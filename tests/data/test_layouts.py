"""A file as people save it reads like a clean one, or the error names the cause."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxicuda_py as ox
from oxicuda_py.io import files
from tests.data.samples import BODY, CLEAN, EXPECTED, each_line
from tests.data.views import entries, times

SPELLINGS = {
    "commas": lambda text: text,
    "colons": lambda text: text.replace(",", "::"),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", " "),
    "aligned": lambda text: each_line(text, lambda line: f"  {line} ".replace(",", " \t  ")),
    "padded": lambda text: text.replace(",", " , "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs, decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted": lambda text: each_line(text, lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted, padded": lambda text: each_line(text, lambda x: '"' + x.replace(",", '", "') + '"'),
    "quoted, spaces": lambda text: each_line(text, lambda x: '"' + x.replace(",", '" "') + '"'),
    "quoted decimal comma": lambda text: text.replace("4.5", '"4,5"'),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
}
SURROUNDINGS = {
    "none": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "empty rows": lambda text: "\n \n" + text.replace("\n", "\n\n  \n"),
    "comments": lambda text: f"# exported; by hand, today\n{text}# the end\n",
}


@pytest.mark.parametrize("text", [CLEAN, BODY], ids=["header", "bare"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_in_every_surrounding_reads_alike(read, text, spelling):
    for name, surround in SURROUNDINGS.items():
        assert entries(read(surround(SPELLINGS[spelling](text)))) == EXPECTED, name


@pytest.mark.parametrize(
    "text",
    [
        "Ratings export\n" + CLEAN,
        "Ratings export\n" + BODY,
        "Ratings export,,\n,,\n" + CLEAN + ",,\n,,\n",
        "Ratings by user, item, and date\nExported: 2024-01-31\n\n" + CLEAN,
        'The "big" export, 12" singles\n' + CLEAN,
        '"An unclosed title\n' + CLEAN,
        "user item export\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace("u2", "\ufeffuser,item,rating\nu2"),
        "user,item,rating\n" + BODY.replace("\n", ",\n"),
        "user,item,rating,\n" + BODY,
        "user,item,rating\n----,----,------\n" + BODY,
        each_line(CLEAN, lambda line: "," + line),
        each_line(CLEAN, lambda line: line + ',"a note; with,\nall | sorts"'),
    ],
)
def test_titles_and_leftovers_are_passed_over(read, text):
    data = read(text)
    assert entries(data) == EXPECTED
    assert data.shape == (3, 3)


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,rating",
        "User-ID,ISBN,Book-Rating",
        "user_id:token,item_id:token,rating:float",
        "CUSTOMER ID,Product ID,Stars",
        "reviewerID,asin,overall",
        "user,song,play_count",
        "User,Item,Rating (1-5)",
    ],
)
def test_columns_are_found_by_name_in_any_order(read, header):
    text = f"{header}\n{BODY}"
    assert entries(read(text)) == EXPECTED
    backwards = each_line(text, lambda line: ";".join(reversed(line.split(","))))
    assert entries(read(backwards)) == EXPECTED


def test_an_id_column_wins_over_a_name_and_an_index_is_no_rating(read):
    data = read(",user_name,user_id,title,item_id\n0,Ann,u1,Up,a\n1,Ann,u1,It,b\n")
    assert entries(data) == {("u1", "a"): 1, ("u1", "b"): 1}


@pytest.mark.parametrize(
    ("text", "complaint", "options"),
    [
        (
            "Kunde,Artikel,Note\n" + BODY,
            "0: 'Kunde', 1: 'Artikel', 2: 'Note'.*user_column and item_column",
            {"user_column": "kunde", "item_column": "Artikel", "rating_column": 2},
        ),
        ("user,item,hours\n" + BODY, "rating_column='hours'", {"rating_column": "hours"}),
        (
            "user,movie,rating,book\n" + BODY.replace("\n", ",x\n"),
            "item_column='movie' or item_column='book'",
            {"item_column": "movie"},
        ),
        (BODY.replace("\n", ",7\n"), "unclear which column is the rating", {"rating_column": 2}),
        ("0,1,2\n" + BODY, "header=True or header=False", {"header": True}),
        (CLEAN.replace(",", "~"), "separator=", {"separator": "~"}),
        ("Export 7,of 9\n" + BODY, "Line 1 has 2 fields, not 3.*skip_rows", {"skip_rows": 1}),
        (CLEAN.encode("cp1252"), "encoding='cp1252'", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding='utf-16'", {"encoding": "utf-16"}),
        (CLEAN.replace("é", "e").encode("utf-16-le"), "encoding=", None),
        ("a;b,c\na;d,e\n", "separator=';' or separator=','", None),
        ("u0,a,1\nuser,item,rating\nu1,b,2\n", "Line 1 looks like data", None),
        ("user,item\n" + BODY, "header has 2 fields, but line 2 has 3", None),
        (CLEAN + "u4,Up, up and away,5\n", "Line 6 has 4 fields, not 3", None),
        (CLEAN + "u4,b\n", "Line 6 has 2 fields", None),
        (CLEAN + 'u4,"b,1\nu5,c,2\nu6,"d",3\n', "Line 6 opens a quote.*quoting=False", None),
        ('[{"user": 1, "item": 2}]\n', "JSON", None),
        ("%%MatrixMarket matrix coordinate\n2 2 1\n1 1 5\n1 2 5\n", "Matrix Market", None),
    ],
)
def test_what_is_unclear_is_refused_and_the_named_option_settles_it(read, text, complaint, options):
    with pytest.raises(ox.InvalidData, match=f"ratings.csv: .*{complaint}"):
        read(text)
    if options:
        assert entries(read(text, **options)) == EXPECTED


def test_ids_stay_as_typed(read):
    ids = ["0104257", "104257", "034545104X", "NA", "null", "nan", "1e3", "1.0", "#1", "-", "[red]"]
    ids += ["9223372036854775808", "9223372036854775809", '12" single', '"Weird Al" Yankovic']
    for separator in (",", "\t", "::"):
        data = read("".join(f"{u}{separator}{i}{separator}5\n" for u in ids for i in ids))
        assert entries(data) == {(user, item): 5 for user in ids for item in ids}


def test_ids_sort_by_value_and_not_by_line(read):
    data = read("user,item\n10,b\n9,a\nuser,item\n09,B\n100,a\n")
    assert data.user_ids.tolist() == ["09", "9", "10", "100"]
    assert data.item_ids.tolist() == ["B", "a", "b"]


@pytest.mark.parametrize(
    ("text", "item"),
    [
        ("Ann Lee,Star Wars\nAnn Lee,The Big Sleep\n", "Star Wars"),
        ("u1\tUp, Up; Away\nu1\tI, Robot; II\n", "Up, Up; Away"),
        ("u1 a 4,5\nu1 b 3,5\n", "a"),
        ('u1::"a::b"::5\nu1::c::5\n', "a::b"),
        ('"User-ID";"ISBN"\n"1";"\\"0432\\""\n"1";"2"\n', '"0432"'),
    ],
)
def test_other_separators_may_occur_inside_fields(read, text, item):
    assert item in read(text).item_ids.tolist()


def test_quotes_can_be_ordinary_characters(read):
    assert read('u1\t"Heroes\nu1\t"b"\n', quoting=False).item_ids.tolist() == ['"Heroes', '"b"']


ID = st.text('ab1 ,;"\n\t:é', min_size=1, max_size=6).filter(lambda text: text == text.strip())


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.tuples(ID, ID), st.integers(1, 5), min_size=1),
    st.sampled_from(",;\t"),
    st.integers(1, 60),
)
def test_what_the_csv_module_writes_comes_back_wherever_blocks_end(ratings, separator, block):
    text = io.StringIO()
    rows = [("user", "item", "rating"), *((*pair, value) for pair, value in ratings.items())]
    csv.writer(text, delimiter=separator).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_CHARACTERS", block)
        assert entries(ox.read_interactions(io.StringIO(text.getvalue()))) == ratings


@pytest.mark.parametrize("block", [30, 1 << 20])
def test_errors_count_lines_as_an_editor_does(read, monkeypatch, block):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", block)
    text = "Title\n\n" + CLEAN + '\n,,\n  \n"u\n4",a,1\n# note\n' + BODY
    with pytest.raises(ox.InvalidData, match="Line 18: the rating is 'x'"):
        read(text + "u5,a,x\n")
    with pytest.raises(ox.InvalidData, match="Line 18 has 2 fields"):
        read(text + "u5,a\n")


def test_a_long_unused_field_is_no_obstacle(read):
    text = each_line(CLEAN, lambda line: line + ",review").replace(
        "3,review", "3," + "x " * 1_500_000
    )
    assert entries(read(text)) == EXPECTED


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"encoding": "zip"},
        {"separator": ""},
        {"decimal": ";"},
        {"format": "csv"},
        {"time_format": "DD/MM"},
        {"user_column": False},
        {"rating_column": True},
        {"header": "yes"},
        {"duplicates": "all"},
        {"threshold": float("nan")},
        {"binary": "no"},
        {"min_user_count": -1},
        {"format": "lists", "item_column": 1},
    ],
)
def test_bad_options_are_named(read, options):
    with pytest.raises(ox.InvalidConfig, match=next(iter(options))):
        read(CLEAN, **options)


def test_a_third_column_of_unix_times_is_no_rating(read):
    data = read("1,10,1365029107\n1,11,1366576639\n")
    assert entries(data) == {("1", "10"): 1, ("1", "11"): 1}
    assert times(data)["1", "10"] == "2013-04-03T22:45:07"
    swapped = read("1,10,1365029107000,4\n1,11,1366576639000,5\n")
    assert entries(swapped) == {("1", "10"): 4, ("1", "11"): 5}
    assert times(swapped) == times(data)
    with pytest.raises(ox.InvalidData, match="time_column"):
        read("1,10,45322\n1,11,45323\n")


@pytest.mark.parametrize(
    ("name", "shape", "n_pairs", "largest"),
    [
        ("gowalla/train.txt", (29_858, 40_981), 810_128, 1),
        ("gowalla/test.txt", (29_858, 38_546), 217_242, 1),
        ("citeulike-a/train.npz", (5_551, 16_980), 199_435, 1),
        ("automotive/train.ijv", (2_928, 1_835), 17_545, 5),
        ("automotive/test.ijv", (2_928, 1_306), 2_928, 5),
        ("movietweetings/ratings.dat", (16_554, 10_506), 100_000, 10),
    ],
)
def test_public_data_sets_need_no_options(data_folder, name, shape, n_pairs, largest):
    data = ox.read_interactions(data_folder / name)
    assert (data.shape, data.seen.nnz, data.matrix.max()) == (shape, n_pairs, largest)
