"""recommend, similar, explain and export, and the files that they write."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.io.writing import write_table

AWKWARD = [
    "=1+1",
    "+x",
    "-a",
    "@b",
    "-5",
    "+1.5e3",
    "[red]",
    "a,b",
    "a\nb",
    'a"b',
    "é",
    "NA",
    "007",
]


def assert_same(rows, frame):
    parsed = pd.DataFrame(rows[1:], columns=rows[0]).astype(frame.dtypes.to_dict())
    pd.testing.assert_frame_equal(parsed, frame, check_exact=True)


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("", {}),
        ("-k 3 --user u7 --user u2", {"k": 3, "users": ["u7", "u2"]}),
        ("--allow-seen --min-score 2", {"allow_seen": True, "min_score": 2}),
        ("--min-score 1e9", {"min_score": 1e9}),
        ("--no-signal drop --exclude 001", {"no_signal": "drop", "exclude": ["001"]}),
        (
            "--no-signal popular --exclude-from ids",
            {"no_signal": "popular", "exclude": ["002", "013"]},
        ),
        ("--candidate 025 --candidates-from ids", {"candidates": ["025", "002", "013"]}),
    ],
)
def test_recommend_writes_what_the_model_recommends(oxicuda, model, data, flags, arguments):
    Path("ids").write_bytes(b"\xef\xbb\xbf002\r\n\r\n013 \r\n")
    rows = oxicuda(f"recommend m.npz ratings.csv {flags}").rows
    assert rows[0] == ["user", "rank", "item", "score"]
    assert_same(rows, model.recommend(data, **arguments).to_frame())


def test_a_new_history_and_the_counts(oxicuda, model):
    outcome = oxicuda("recommend m.npz --history 001 --history 1 --history x -k 12")
    assert_same(outcome.rows, model.recommend(items=["001"], k=12).to_frame())
    assert "Skipped 2 items that the model does not know" in outcome.err
    Path("new.csv").write_text("user,item\nann,001\nann,x\nbob,x\nbob,002\ncy,x\n")
    report = oxicuda("recommend m.npz new.csv -k 2 -o out.csv").err
    assert "Wrote 6 recommendations for 3 users" in report
    assert "Skipped 1 item " in report
    assert "1 of 3 users had fewer than 2 items" in report


def test_histories_are_read_by_the_rule_of_the_model(oxicuda):
    oxicuda("fit ratings.csv -o f.npz --binary --threshold 4")
    Path("low.csv").write_text("user,item,rating\nann,001,0\n")
    rows = oxicuda("recommend f.npz low.csv -k 50").rows[1:]
    assert len(rows) == 29
    assert {row[3] for row in rows} == {"0"}


def test_a_model_is_not_bound_to_the_machine_that_fitted_it(oxicuda, model):
    model.set_params(backend="cuda", device=7, memory_limit=1).save("m.npz")
    assert len(oxicuda("recommend m.npz ratings.csv -k 1").rows) == 121


def test_similar_and_explain(oxicuda, model, data):
    assert_same(oxicuda("similar m.npz 001 -k 3").rows, model.similar_items("001", 3))
    _, _, item, score = oxicuda("recommend m.npz ratings.csv --user u1").rows[1]
    rows = oxicuda(f"explain m.npz ratings.csv --user u1 --item {item}").rows
    assert_same(rows, model.explain(data, item, user="u1"))
    assert sum(float(row[3]) for row in rows[1:]) == pytest.approx(float(score))
    outcome = oxicuda("explain m.npz --history 002 --history x --item 001")
    assert_same(outcome.rows, model.explain(item="001", items=["002"]))
    assert "Skipped 1 item" in outcome.err


@pytest.mark.parametrize(
    "name", ["w.csv", "w.TSV", "w.csv.gz", "w.tsv.bz2", "w.csv.xz", "w.parquet"]
)
def test_export_holds_every_weight_exactly(oxicuda, model, name):
    oxicuda("export m.npz -o", name)
    data = ox.read_interactions(name, user_column="item", item_column="neighbor")
    assert np.array_equal(data.matrix.toarray(), model.weights_.toarray())
    assert data.item_ids.tolist() == model.item_ids_.tolist()


def test_ids_stay_text_in_every_output(oxicuda):
    ox.SLIM().fit(ox.Interactions(np.ones((3, len(AWKWARD))), item_ids=AWKWARD)).save("a.npz")
    guarded = oxicuda("export a.npz")
    assert {row[0] for row in guarded.rows[1:]} == {"'=1+1", "'+x", "'-a", "'@b", *AWKWARD[4:]}
    assert guarded.err.count("warning: ") == 1
    assert "--raw-ids" in guarded.err
    raw = oxicuda("export a.npz --raw-ids")
    assert ({row[1] for row in raw.rows[1:]}, raw.err) == (set(AWKWARD), "")
    assert oxicuda("export a.npz -o w.parquet").err == ""
    assert set(pd.read_parquet("w.parquet")["item"]) == set(AWKWARD)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_batches_are_joined_and_a_failure_leaves_the_old_file(name):
    frame = pd.DataFrame({"user": ["a", "b"], "item": ["7", "8"]})
    write_table([frame[:0], frame[:1], frame[1:]], name)
    assert ox.read_interactions(name).item_ids.tolist() == ["7", "8"]
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def failing():
        yield frame[:1]
        raise ox.InvalidData("midway")

    with pytest.raises(ox.InvalidData):
        write_table(failing(), name)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "text",
    [
        "item\n001\n002\n",
        '"001"\r\n\r\n"002"\r\n',
        "001,\n002,\n",
        'Sold out\nreason;Product ID\n"gone; for good";001\n;002\n',
        "user,item,why\nu0,001,x\nu0,002,y\nu3,003,z\n",
    ],
)
def test_a_file_of_ids_as_people_save_it(oxicuda, model, text):
    Path("ids.csv").write_text(text)
    request = "recommend m.npz ratings.csv --user u0 --allow-seen -k 30"
    assert {row[2] for row in oxicuda(request, "--candidates-from", "ids.csv").rows[1:]} == {
        "001",
        "002",
    }
    left = oxicuda(request, "--exclude-from", "ids.csv").rows
    assert left == oxicuda(request, "--exclude", "001, 002").rows
    assert len(left) == 1 + 28


@pytest.mark.parametrize("text", ["u0,001\nu0,002\n", "001,002,003\n", "001 002\n"])
def test_a_file_with_several_ids_on_a_line_and_no_header_is_refused(oxicuda, model, text):
    Path("ids.csv").write_text(text)
    outcome = oxicuda("recommend m.npz ratings.csv --exclude-from ids.csv", status=1)
    assert "holds more than one id" in outcome.err


@pytest.mark.parametrize(
    "text",
    [
        'Catalogue\n\nTitle;Product ID;score\n"=CMD(); \x1b[2J";001;x\nBook;002;y\n',
        "001::=CMD(); \x1b[2J::x\n002::Book::y\n",
    ],
)
def test_titles_are_added_and_stay_text(oxicuda, model, text):
    Path("titles.dat").write_text(text)
    title = "'=CMD(); \x1b[2J"
    for command in ("recommend m.npz --history 003", "similar m.npz 003", "similar m.npz 003 003"):
        outcome = oxicuda(f"{command} --candidate 001,002,004 --raw-ids --titles titles.dat")
        assert len(set(outcome.rows[0])) == len(outcome.rows[0])
        assert {tuple(row[-2:]) for row in outcome.rows[1:]} <= {
            (title, "x"),
            ("Book", "y"),
            ("", ""),
        }
        assert title in [row[-2] for row in outcome.rows]
    assert "does not describe" in oxicuda("export m.npz --titles titles.dat -o w.parquet").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,title\n001,a, b\n", "Line 2 has 3 fields"),
        ("001\n002\n", "an item's id and then its details"),
        ("item,title\n001,é\n", "Save it as UTF-8"),
    ],
)
def test_a_bad_file_of_titles(oxicuda, model, text, message):
    Path("titles.csv").write_bytes(text.encode("cp1252"))
    assert message in oxicuda("similar m.npz 003 --titles titles.csv", status=1).err


def test_scores_of_pairs_and_users_from_files(oxicuda, model, data):
    Path("pairs.csv").write_text("item,user\n009,u3\n001,zed\nnone,u0\n009,u3\n")
    rows = oxicuda("score m.npz ratings.csv --pairs pairs.csv --unknown-users new").rows
    assert [row[:2] for row in rows[1:]] == [
        ["u3", "009"],
        ["zed", "001"],
        ["u0", "none"],
        ["u3", "009"],
    ]
    assert float(rows[1][2]) == pytest.approx(model.predict(data, users="u3")[9])
    assert [row[2] for row in rows[2:4]] == ["0", ""]
    Path("users.csv").write_text("user\nzed\nu3\n")
    command = "recommend m.npz ratings.csv -k 1 --users-from users.csv"
    assert "--unknown-users 'new'" in oxicuda(command, status=1).err
    assert [row[0] for row in oxicuda(command, "--unknown-users", "new").rows] == [
        "user",
        "zed",
        "u3",
    ]


def test_titles_are_the_last_given_and_stand_beside_both_ids(oxicuda, model):
    rows = "".join(f"{item},old\n{item},new {item}\n{item},\n" for item in model.item_ids_)
    Path("titles.csv").write_text(f"sku,name\n{rows}")
    for command in ("export m.npz", "similar m.npz", "explain m.npz --history 002 --item 001"):
        table = pd.read_csv(io.StringIO(oxicuda(f"{command} --titles titles.csv").out), dtype=str)
        names = (
            {"item": "item_name", "neighbor": "name"} if "neighbor" in table else {"item": "name"}
        )
        for role, name in names.items():
            assert table[name].tolist() == [f"new {item}" for item in table[role]] != []


def test_every_command_follows_the_recipe_of_the_model(oxicuda):
    log = pd.read_csv("ratings.csv", dtype=str).set_axis(["Wer", "Was", "Note", "Wann"], axis=1)
    Path("days").mkdir()
    for day, rows in log.groupby("Wann"):
        rows.to_csv(f"days/{day}.csv", index=False, sep="~", encoding="utf-16")
    log[:2].to_csv("own.csv", index=False)
    log[["Note", "Was"]].to_csv("titles.csv", index=False)
    flags = "--user-column Wer --item-column 1 --rating-column Note --time-column Wann"
    oxicuda(f"fit days -o f.npz {flags} --separator ~ --encoding utf-16 --half-life 2d")
    expected = oxicuda("recommend f.npz ratings.csv").out
    for files in (["days"], ["days/*.csv"], sorted(Path("days").iterdir())):
        assert oxicuda("recommend f.npz", *files).out == expected
    assert len(oxicuda("score f.npz days --pairs own.csv").rows) == 3
    own = oxicuda("recommend f.npz days --allow-seen --candidates-from own.csv --titles titles.csv")
    assert [(row[0], row[4] != "") for row in own.rows[1:]] == [("u0", True)] * 2
    log[:2].assign(Wann=1_800_000_000).to_csv("later.csv", index=False)
    oxicuda("evaluate f.npz days --test later.csv --allow-seen")
    oxicuda("update f.npz days")
    assert "overwrite" in oxicuda("fit days/* -o days/1700000000.csv", status=1).err


def test_a_filter_with_users_under_another_name_is_refused(oxicuda, model):
    Path("own.csv").write_text("query_id,item_id,rating\nu1,001,0.5\nu2,002,0.4\n")
    refusal = oxicuda("recommend m.npz ratings.csv --exclude-from own.csv", status=1).err
    assert "'query_id' holds ids of users" in refusal


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("written", ["o.csv", "o.tsv.gz", "o.parquet", "o.csv --raw-ids"])
def test_lists_are_read_back_as_they_were_written(oxicuda, seed, written):
    random, ids = np.random.default_rng(seed), [*AWKWARD, "'=1+1", "'plain", "7"]
    ids.remove("NA")
    log = pd.DataFrame({name: random.choice(ids, 120) for name in ("user", "item")})
    log[:90].to_parquet("train.parquet")
    log[90:].to_parquet("test.parquet")
    ox.EASE().fit(log[:90]).save("e.npz")
    both, name = "e.npz train.parquet", written.split()[0]
    oxicuda(f"recommend {both} -k 3 --no-signal popular -o {written}")
    lists = oxicuda(f"recommend {both} -k 3 --no-signal popular --raw-ids").rows[1:]
    pairs = oxicuda(f"score {both} --pairs {name} --raw-ids").rows[1:]
    assert [row[:2] for row in pairs] == [row[:3:2] for row in lists]
    again = oxicuda(f"recommend {both} --candidates-from {name} --raw-ids").rows[1:]
    assert sorted(row[:3:2] for row in again) == sorted(row[:3:2] for row in lists)
    model, train, test = ox.load("e.npz"), log[:90], log[90:]
    theirs = ox.evaluate(Path(name), train, test, 3)
    assert theirs["ndcg"] == ox.evaluate(model, train, test, 3, no_signal="popular")["ndcg"] > 0
