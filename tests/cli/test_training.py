"""fit, tune, evaluate, demo and doctor give what the library gives."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from bench.datasets import shaped_like
from oxicuda_py.backends.cuda import gpu_present
from oxicuda_py.cli import judging, options, training
from oxicuda_py.tuning import stages, trials
from tests import logs


def same_weights(path, model):
    return np.array_equal(ox.load(path).weights_.toarray(), model.weights_.toarray())


def test_every_option_of_fit_reaches_the_library(oxicuda, ratings):
    outcome = oxicuda(
        "fit ratings.csv -o f.npz --l1 0.5 --l2 7 --top-k 3 --max-neighbors 6 --max-iter 50 "
        "--tol 1e-5 --solver residual --backend CPU --threads 1 --memory-limit 2GB "
        "--binary --threshold 3 --duplicates max --min-user-count 3 --min-item-count 2"
    )
    expected = ox.SLIM(lambda_l1=0.5, lambda_l2=7, top_k=3, max_neighbors=6, max_iter=50, tol=1e-5)
    expected.set_params(solver="residual")
    data = ox.read_interactions(
        ratings, binary=True, threshold=3, duplicates="max", min_user_count=3, min_item_count=2
    )
    saved = ox.load("f.npz")
    assert saved.get_params() == expected.get_params()
    assert saved.rule_ == data.rule
    assert same_weights("f.npz", expected.set_params(backend="cpu").fit(data))
    assert outcome.out == ""
    assert "30 of 30 columns converged" in outcome.err
    assert "\x1b" not in outcome.err and "Fitting" not in outcome.err


def test_layout_options_and_standard_input(oxicuda, ratings, model, monkeypatch):
    rows = [line.split(",") for line in ratings.read_text().splitlines()[1:]]
    text = "é\t1\n" + "".join(f"{r},0\t{i}\t01/02/2024\t{u}\n" for u, i, r, _ in rows)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode("cp1252"))))
    oxicuda(
        "fit - -o f.npz --l1 1 --l2 20 --user-column 3 --item-column 1 --rating-column 0 "
        "--time-column 2 --separator tab --no-header --skip-rows 1 --no-quoting --decimal , "
        "--time-format dmy --encoding cp1252 --format table"
    )
    assert same_weights("f.npz", model)


def test_a_model_fitted_without_ratings_ignores_them_in_histories(oxicuda):
    oxicuda("fit ratings.csv -o f.npz --rating-column none")
    assert oxicuda("explain f.npz ratings.csv --user u0 --item 001").rows[1][1] == "1"


def test_ease(oxicuda, data):
    oxicuda("fit ratings.csv -o e.npz --model ease --l2 30")
    assert np.array_equal(ox.load("e.npz").weights_, ox.EASE(lambda_l2=30).fit(data).weights_)
    assert len(oxicuda("recommend e.npz ratings.csv -k 2").rows) == 1 + 2 * 120


@pytest.mark.parametrize("kind", ["slim", "ease"])
def test_a_dry_run_prints_the_plan_or_the_refusal_and_saves_nothing(oxicuda, kind):
    command = f"fit ratings.csv -o f.npz --dry-run --backend cpu --model {kind}"
    assert "120 users × 30 items" in oxicuda(command).out
    assert "needs" in oxicuda(command, "--memory-limit", "1kB", status=1).err
    assert not Path("f.npz").exists()


def test_a_warm_start_may_replace_its_own_model(oxicuda, model):
    oxicuda("fit ratings.csv -o m.npz --init m.npz --l1 1 --l2 20")
    assert ox.load("m.npz").n_updates_.sum() < model.n_updates_.sum() / 2


def test_a_checkpoint_resumes_its_own_fit_only(oxicuda, model):
    for _ in range(2):
        oxicuda("fit ratings.csv -o f.npz --l1 1 --l2 20 --checkpoint work")
        assert same_weights("f.npz", model)
    assert "work" in oxicuda("fit ratings.csv -o f.npz --checkpoint work", status=1).err


def test_a_scheduler_runs_the_fit(oxicuda, model):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **settings) as cluster:
        oxicuda("fit ratings.csv -o f.npz --l1 1 --l2 20 --scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count > 0
    assert same_weights("f.npz", model)


@pytest.mark.filterwarnings("ignore::oxicuda_py.errors.RecsysWarning")
def test_tune_saves_the_best_model_and_reports_its_trials(oxicuda, data):
    pytest.importorskip("matplotlib")
    search = {"lambda_l1": [1, 1000], "lambda_l2": [20], "validation": "last", "seed": 3}
    expected = ox.tune(ox.SLIM(), data, metric="recall", k=3, **search)
    command = "tune ratings.csv --l1 1 --l1 1000 --l2 20 --split last --seed 3 --metric recall -k 3"
    report = oxicuda(command, "-o", "t.npz", "--json", "--plot", "t.png").json
    assert (report["best_params"], report["best_score"]) == (
        expected.best_params,
        expected.best_score,
    )
    assert [trial["recall"] for trial in report["trials"]] == expected.trials["recall"].tolist()
    assert same_weights("t.npz", expected.model)
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")
    assert "best" not in oxicuda(command).out
    table = oxicuda(command, "--trials")
    assert table.out.splitlines()[1].split() == ["1", "20", f"{expected.best_score:.4f}", "best"]
    assert "not saved" in table.err


@pytest.mark.parametrize(
    ("flags", "split"),
    [
        ("", {"method": "time"}),
        (
            "--split random --seed 4 --test-fraction 0.3",
            {"method": "random", "seed": 4, "test_fraction": 0.3},
        ),
        ("--split last --n-test 2", {"method": "last", "n_test": 2}),
        ("--split time --at 2023-11-19", {"method": "time", "at": "2023-11-19"}),
    ],
)
def test_evaluate_fits_on_the_training_part_only(oxicuda, data, model, flags, split):
    train, test = ox.split(data, **split)
    model.fit(train)
    scores, baseline = (
        ox.evaluate(model, train, test, 5),
        ox.evaluate("popular", train, test, 5),
    )
    for source in ("ratings.csv --l1 1 --l2 20", "m.npz ratings.csv"):
        report = oxicuda(f"evaluate {source} {flags} -k 5 --json").json
        assert report.pop("test")["pairs"] == test.matrix.nnz
        assert (report["k"], report["model"], report["popularity"]) == (5, scores, baseline)
    assert scores["recall"] > 2 * baseline["recall"]


def test_after_a_search_on_a_sample_alone_only_json_waits_for_figures(oxicuda, monkeypatch):
    sp.save_npz("large.npz", shaped_like(2500, 800, 60_000))
    monkeypatch.setattr(trials, "SAMPLED_PAIRS", 3000)
    monkeypatch.setattr(trials, "SAMPLED_ITEMS", 200)
    monkeypatch.setattr(stages, "FEW_WEIGHTS", 0)
    outcome = oxicuda("tune large.npz -o t.npz")
    assert "on a sample of the items" in outcome.err and "--tune" in outcome.err
    assert not outcome.out and ox.load("t.npz").weights_.nnz
    report = oxicuda("tune large.npz --json").json
    assert all(trial["sampled"] for trial in report["trials"])
    assert report["best_score"] == report["model"]["ndcg"] > report["popularity"]["ndcg"]


def test_evaluate_and_tune_take_a_held_out_file(oxicuda, ratings):
    header, *lines = ratings.read_text().splitlines(keepends=True)
    Path("test.csv").write_text(header + "".join(lines[::6]))
    del lines[::6]
    ratings.write_text(header + "".join(lines))
    fitting = "ratings.csv --threshold 3 --min-user-count 2"
    oxicuda(f"fit {fitting} -o f.npz")
    train = ox.read_interactions(ratings)
    ndcg = ox.evaluate(ox.load("f.npz"), train, ox.read_interactions("test.csv"), 5)["ndcg"]
    table = oxicuda("evaluate f.npz ratings.csv --test test.csv -k 5").out.splitlines()
    assert table[0].split()[:2] == ["SLIM", "Popularity"]
    assert table[2].split()[:2] == ["ndcg@5", f"{ndcg:.4f}"]
    fitted = oxicuda(f"evaluate {fitting} --test test.csv --l1 1 --l2 9 --json").json
    tuned = oxicuda(f"tune {fitting} --validation test.csv --l1 1 --l2 9 --json").json
    assert tuned["best_score"] == pytest.approx(fitted["model"]["ndcg"])


@pytest.mark.parametrize("file", ["", "ratings.csv"])
def test_the_demo_shows_the_whole_path(oxicuda, monkeypatch, file):
    monkeypatch.setattr(judging, "_DEMO_ITEMS", 2000)
    outcome = oxicuda(f"demo {file} --backend cpu")
    lines = outcome.out.splitlines()
    assert ("120 users × 30 items" if file else "4,000 users × 2,000 items") in outcome.err
    assert lines[0].endswith(" on cpu.")
    _, slim, popularity, *_ = next(line for line in lines if line.startswith("ndcg")).split()
    assert float(slim) > float(popularity)
    assert sum("(+0." in line for line in lines) == 9


@pytest.mark.skipif(gpu_present(), reason="this machine has a GPU")
def test_without_a_gpu_doctor_is_content_and_cuda_is_an_error(oxicuda, model):
    assert "auto takes cpu" in oxicuda("doctor").out
    assert oxicuda("doctor --json").json["versions"]["numpy"] == np.__version__
    for command in ("fit missing.csv -o f.npz", "recommend m.npz ratings.csv"):
        assert "cpu" in oxicuda(command, "--backend", "cuda", status=1).err.lower()


@pytest.mark.emulator
def test_doctor_lists_devices_with_their_self_check(oxicuda, emulated_cuda):
    report = oxicuda("doctor").out
    assert report.count("self-check passed") == 2
    assert "auto takes cuda" in report


def test_the_choices_in_the_help_are_those_of_the_library():
    from oxicuda_py.data.rule import DUPLICATE_RULES
    from oxicuda_py.evaluation.splits import METHODS
    from oxicuda_py.io.options import FORMATS
    from oxicuda_py.parameters import declarations
    from oxicuda_py.serving.ranking import NO_SIGNAL
    from oxicuda_py.training.solvers import SOLVERS
    from oxicuda_py.tuning.tune import OBJECTIVES

    for choices, expected in [
        (options.Values.__metadata__[0].flags["duplicates"].kind, DUPLICATE_RULES),
        (options.Layout.__metadata__[0].flags["format"].kind, FORMATS),
        (options.METHODS, METHODS),
        (declarations(ox.SLIM)["solver"].choices, ["auto", *SOLVERS]),
        (training._SEARCH.flags["metric"].kind, OBJECTIVES),
        (options.NO_SIGNAL.kind, NO_SIGNAL),
    ]:
        assert set(choices) == set(expected)


@pytest.mark.parametrize(
    "command", ["fit --dry-run", "tune --l1 1 --l2 9 --split time", "evaluate"]
)
def test_the_command_shows_which_column_it_took_for_what(oxicuda, command):
    rows = [f"tea{n % 7},ann{n % 5},4.5,{10 + n}/02/2024\n" for n in range(19)]
    Path("log.csv").write_text("".join(rows))
    shown = " ".join(oxicuda(command, "log.csv").err.split())
    for column in ("user: column 0 ('tea0')", "item: column 1 ('ann0')", "column 2 ('4.5')"):
        assert column in shown
    assert "time: column 3 ('10/02/2024', which is 2024-02-10T00:00:00 UTC)" in shown


def test_evaluate_counts_new_users_and_pairs_out_of_reach(oxicuda):
    Path("train.csv").write_text("user,item\nu,a\nu,b\nv,a\nv,c\nw,b\n")
    Path("test.csv").write_text("user,item\nu,c\nu,a\nv,b\nv,z\nnew,a\nw,a\n")
    outcome = oxicuda("evaluate train.csv --test test.csv --json")
    pairs = {"pairs": 6, "repeat_pairs": 1, "untrained_pairs": 1, "unreachable_pairs": 2}
    assert outcome.json["test"] == {"users": 4, "new_users": 1, **pairs}
    assert "1 of 4 test users are new" in outcome.err and "2 of 6 test pairs" in outcome.err
    repeats = oxicuda("evaluate train.csv --test test.csv --json --allow-seen").json
    assert repeats["test"]["unreachable_pairs"] == 1
    assert repeats["model"]["recall"] > outcome.json["model"]["recall"]


def test_kinds_of_event_are_given_once(oxicuda):
    Path("shop.csv").write_text("user,item,what\nu,a,buy\nu,b,view\nv,a,view\n,c,view\n")
    options = "--event-values view=1,buy=5 --event-column what"
    assert re.search(r"guests: +1 row", oxicuda(f"fit shop.csv -o m.npz {options}").err)
    parts = oxicuda("explain m.npz shop.csv --user u --item b").rows
    assert parts[1][:2] == ["a", "5"]


def test_a_model_of_time_from_the_command(oxicuda, data):
    flags = "--user-normalization 0.5 --item-normalization 0.5 --rarity-shift -0.1 --row-top-k 5"
    oxicuda(f"fit ratings.csv -o t.npz {flags} --half-life 36h --popularity-blend 9 --fill-popular")
    expected = ox.SLIM(
        user_normalization=0.5, item_normalization=0.5, rarity_shift=-0.1, row_top_k=5
    )
    expected.set_params(half_life=1.5, popularity_blend=9).fit(data)
    assert same_weights("t.npz", expected)
    Path("today.csv").write_text("user,item,time\n" + "u1,007,2023-12-25\n" * 40)
    oxicuda("update t.npz today.csv")
    assert oxicuda("recommend t.npz --history 021 -k 1").rows[1][1] == "007"
    assert ["", "007"] in [row[:2] for row in oxicuda("export t.npz").rows]
    assert oxicuda("explain t.npz --history 021 --item 007").rows[1][0] == ""


def test_tune_by_time_reports_every_parameter(oxicuda):
    command = "tune ratings.csv --at 2023-11-19 --half-life 1 --half-life none --rarity-shift 0"
    report = oxicuda(command, "--json").json
    assert report["validation"] == "time"
    assert {trial["half_life"] for trial in report["trials"]} == {1, None}
    assert oxicuda(command, "--trials").out.count("best") == 1
    held_out = "tune ratings.csv --l1 1 --l2 9 --validation ratings.csv --allow-seen"
    assert "pass --include-validation" in oxicuda(held_out).err
    report = oxicuda(held_out, "--include-validation", "--json").json
    assert report["fitted_on"] == "train and validation"


def test_evaluate_says_whether_each_lead_is_beyond_noise(oxicuda, data):
    train, test = ox.split(data, "time", at="2023-11-19")
    model = ox.SLIM(lambda_l2=20).fit(train)
    model.recommend(train, 5, no_signal="drop").to_frame().to_csv("lists.csv", index=False)
    command = "evaluate ratings.csv --l2 20 --split time --at 2023-11-19 -k 2 -k 5 --no-signal drop"
    outcome = oxicuda(f"{command} --against lists.csv --per-user users.csv")
    assert re.search(r"next. \(the strongest baseline\), ndcg@5 is .*within noise", outcome.err)
    assert re.search(r"Against the other lists, ndcg@5 is \+0.0000.*within noise", outcome.err)
    report = oxicuda(command, "--json").json
    assert report["recent"] == ox.evaluate("recent", train, test, [2, 5])
    assert report["strongest"] == "next" and report["leads"]["recent"]["ndcg@5"]["beyond_noise"]
    assert report["leads"]["popularity"]["ndcg@2"]["beyond_noise"] is True
    assert pd.read_csv("users.csv")["ndcg@5"].mean() == pytest.approx(report["model"]["ndcg@5"])
    assert (
        oxicuda("evaluate ratings.csv --split users --n-test 9 --json").json["test"]["users"] == 9
    )


def test_a_shops_log_is_tuned_judged_and_served_on_repeats_with_no_flag(oxicuda):
    logs.shop().to_csv("orders.csv", index=False)
    assert "tune would predict them" in oxicuda("evaluate orders.csv").err
    tuning = oxicuda("tune orders.csv -k 5 -o shop.npz")
    assert re.search(
        r"split: +by time.*\[--split\]\n +repeats: +allowed.*\[--repeats\]", tuning.err
    )
    assert tuning.out.startswith("validation") and "validation figures" in tuning.err
    assert oxicuda("recommend shop.npz --history 3 -k 1").rows[1][1] == "3"
    outcome = oxicuda("evaluate shop.npz orders.csv -k 5")
    assert "Buy it again" in outcome.out and "recall@5 of new items" in outcome.out
    assert '"buy it again" (the strongest' in outcome.err
    assert outcome.out == oxicuda("evaluate orders.csv --tune -k 5").out
    oxicuda("tune orders.csv --no-repeats --l1 1 --l2 50 -o new.npz")
    assert "3" not in [row[1] for row in oxicuda("recommend new.npz --history 3 -k 80").rows]


def test_sessions_are_judged_click_by_click(oxicuda):
    logs.sessions().to_csv("clicks.csv", index=False)
    report = oxicuda("evaluate clicks.csv --order-window 2 --fade 2 --json").json
    assert (report["protocol"], report["strongest"]) == ("next item", "next")
    assert report["model"]["hit_rate"] > 2 * report["popularity"]["hit_rate"]
    assert "each next item" in oxicuda("tune clicks.csv --l1 1 --l2 50 -o next.npz").err
    assert oxicuda("evaluate next.npz clicks.csv --json").json["protocol"] == "next item"
    assert "What came with them" in oxicuda("evaluate clicks.csv --together --time-column none").out


def test_a_warm_start_keeps_the_settings_that_are_not_given_anew(oxicuda):
    oxicuda("fit ratings.csv --l2 300 --half-life 3d --binary -o m.npz")
    oxicuda("fit ratings.csv --init m.npz --l2 5 -o m.npz")
    model = ox.load("m.npz")
    assert (model.lambda_l2, model.half_life, model.rule_.binary) == (5, "3d", True)


@pytest.mark.parametrize(
    "flags", ["--l1 1e9", "--init m.npz --l1 1e9", "--init m.npz --threshold 5"]
)
def test_a_useless_model_does_not_replace_a_good_one(oxicuda, model, flags):
    before = Path("m.npz").read_bytes()
    oxicuda(f"fit ratings.csv -o m.npz {flags}", status=1)
    assert Path("m.npz").read_bytes() == before


@pytest.mark.parametrize("command", ["refit m.npz ratings.csv", "fit ratings.csv --init m.npz"])
@pytest.mark.parametrize(
    "flags",
    ["--binary", "--threshold 2", "--rating-column none", "--duplicates sum --min-item-count 20"],
)
def test_a_new_way_of_reading_overrules_the_models(oxicuda, model, command, flags):
    oxicuda(f"{command} {flags} -o again.npz")
    oxicuda(f"fit ratings.csv {flags} --l1 1 --l2 20 -o new.npz")
    again, new = ox.load("again.npz"), ox.load("new.npz")
    assert again.rule_ == new.rule_ != model.rule_
    assert abs(again.weights_ - new.weights_).max() < 5e-4


def test_a_saved_model_that_has_seen_the_test_is_refused(oxicuda, model, ratings):
    log = pd.read_csv(ratings, dtype=str)
    for is_held_out in (log["time"] == log["time"].max(), log.index % 5 == 0):
        log[~is_held_out].to_csv("train.csv", index=False)
        log[is_held_out].to_csv("test.csv", index=False)
        assert "would flatter" in oxicuda("evaluate m.npz train.csv --test test.csv", status=1).err
