"""Orders, reviews and clicks: a default search on the training part, judged once on the test."""

import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from bench.conftest import real
from bench.measure import rounded, timed

MOST_SECONDS, TAOBAO = 60, ("events.csv.gz", "test.csv")


def sequences(path):
    with (gzip.open if path.suffix == ".gz" else open)(path) as lines:
        return [list(map(int, line.split()[1:])) for line in lines]


def log_of(rows):
    users = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    return pd.DataFrame({"user": users, "item": np.concatenate(rows)})


def online_retail():
    """Purchases of known customers. The last tenth is held out, for those with a history."""
    data = ox.read_interactions(real("online-retail"))
    train, test = ox.split(data, test_fraction=0.1)
    return train, train, test.select(users=train.user_ids[np.diff(train.matrix.indptr) > 0])


def beauty():
    """Each user's last item is the test. As in the papers, the one before it is not fitted on."""
    rows = sequences(real("beauty") / "sequences.txt")
    return (log_of([row[part] for row in rows]) for part in np.s_[:-2, :-1, -1:])


def diginetica():
    """The test sessions follow the others, and each click comes a second after the last."""
    train, test = (sequences(real("diginetica") / f"{part}.txt.gz") for part in ("train", "test"))
    log = log_of(train + test)
    log["timestamp"] = 1_400_000_000 + log.index
    is_training = log["user"] < len(train)
    return log[is_training], log[is_training], log[~is_training]


# The parts, what the paper's protocol needs, and for each metric what it must reach and its aim.
CASES = {
    "Online Retail": (online_retail, None, 20, {"ndcg": (0.37, None)}),
    "Beauty": (beauty, "last", 10, {"hit_rate": (None, None), "ndcg": (0.054, 0.062)}),
    "Diginetica": (diginetica, None, 20, {"hit_rate": (0.53, 0.545), "mrr": (0.188, 0.192)}),
}


@pytest.mark.filterwarnings("ignore:The best lambda")
@pytest.mark.parametrize("name", CASES)
def test_a_default_search_on_a_shops_log(record, target, n_threads, name):
    parts, validation, k, targets = CASES[name]
    train, histories, test = parts()
    model = ox.SLIM(backend="cpu", n_threads=n_threads)
    ox.SLIM(backend="cpu", order_window=2).fit(log_of([[0, 1]]))  # It loads the compiled code.
    found, seconds = timed(lambda: ox.tune(model, train, validation=validation, k=k))
    result = ox.evaluate(found.model, histories, test, k, baselines=train)
    rival = result.baselines[result.strongest]
    leads = result.compare(rival)
    for metric in targets:
        row = {"data": name, "metric": f"{metric}@{result.k}", "baseline": result.strongest}
        row |= {"theirs": rival.metrics[metric], "ours": result.metrics[metric]}
        row |= leads.loc[metric, ["low", "high"]].to_dict()
        record("shops", {k: round(v, 4) if isinstance(v, float) else v for k, v in row.items()})
    row = {"data": name, "trials": len(found.trials), "seconds": rounded(seconds)}
    record("shops_chosen", row | {"best": found.best_params})
    for part, each in result.parts.items():
        recalls = {"ours": each.metrics["recall"], "theirs": rival.parts[part].metrics["recall"]}
        record(
            "shops_parts",
            {"data": name, "part": part} | {k: round(v, 4) for k, v in recalls.items()},
        )
    for metric, (must, aim) in targets.items():
        if must:
            target(f"{name}, {metric}@{result.k}", result.metrics[metric], must, aim)
    target(f"{name}, seconds for the search", seconds, MOST_SECONDS, at_most=True)
    assert leads.loc["ndcg", "low"] > 0


def test_purchases_from_every_kind_of_event(record, target, n_threads):
    data, test = (ox.read_interactions(real("taobao") / name) for name in TAOBAO)
    model = ox.SLIM(backend="cpu", n_threads=n_threads)
    ox.tune(model, data.select(users=data.user_ids[:200]))  # It loads the compiled code.
    found, seconds = timed(lambda: ox.tune(model, data, k=10))
    result = ox.evaluate(found.model, data, test, 10, baselines=True)
    for name, each in (*result.baselines.items(), ("SLIM", result)):
        scores = {metric: round(each.metrics[metric], 4) for metric in ("hit_rate", "ndcg")}
        record(
            "kinds",
            {"name": name, "seconds": rounded(seconds) if each is result else None} | scores,
        )
    target("Taobao, hit_rate@10", result.metrics["hit_rate"], 0.365, 0.39)
    target("Taobao, ndcg@10", result.metrics["ndcg"], 0.187, 0.20)
    target("Taobao, seconds for the search", seconds, MOST_SECONDS, at_most=True)


def carts_of(baskets):
    """One to three random items of each basket are the cart, and the rest are wanted."""
    rows = baskets.to_frame().sample(frac=1, random_state=0)
    by_basket = rows.groupby("user")["item"]
    sizes = np.minimum(1 + by_basket.ngroup() % 3, by_basket.transform("size") - 1)
    rows = rows.loc[sizes > 0, ["user", "item"]].assign(is_cart=by_basket.cumcount() < sizes)
    return (rows[rows["is_cart"] == each].drop(columns="is_cart") for each in (True, False))


def test_completing_a_cart(record, target, n_threads):
    """Every invoice is a user here, so that guests' carts are judged too."""
    invoices = ox.read_interactions(real("online-retail"), user_column="InvoiceNo")
    cut = invoices.to_frame(events=True)["time"].quantile(0.9)
    past = ox.read_interactions(real("online-retail")).select(end=cut)
    carts, wanted = carts_of(invoices.select(start=cut))
    model = ox.SLIM(backend="cpu", n_threads=n_threads)
    recent = invoices.select(start=cut - pd.Timedelta(days=14), end=cut)
    models = {
        "Recent best-sellers": ox.SLIM(backend="cpu").fit(recent),
        "Tuned for the next orders": ox.tune(model, past).model,
        "Tuned with `together=True`": ox.tune(model, past, together=True).model,
    }
    models["Recent best-sellers"].weights_ = sp.csr_array((recent.shape[1],) * 2)
    scores = {}
    for name, each in models.items():
        lists = each.recommend(ox.read_interactions(carts.assign(time=cut)), 10, allow_seen=False)
        scores[name] = ox.evaluate(
            lists, ox.read_interactions(carts), wanted, 10, allow_seen=False
        )["ndcg"]
        record("carts", {"name": name, "ndcg": round(scores[name], 4)})
    target("Online Retail's carts, ndcg@10", scores["Tuned for the next orders"], 0.21, 0.24)
