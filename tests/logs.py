"""Small logs with repeats, baskets and order, and plain Python for what a model makes of them."""

from collections import defaultdict

import numpy as np
import pandas as pd

DAY = 86_400


def shop(n_users=300, n_items=80, seed=0):
    """Customers who come back for their own few items, in baskets, and for what goes with them."""
    random, rows = np.random.default_rng(seed), []
    shares = 1 / np.arange(5, n_items + 5)
    for user in range(n_users):
        usual = random.choice(n_items, 5, replace=False, p=shares / shares.sum())
        for day in random.choice(200, random.integers(2, 9), replace=False):
            basket = usual[random.random(5) < 0.5]
            related = (random.choice(usual, 2) + random.integers(1, 3, 2)) % n_items
            rows += [(user, item, 1_700_000_000 + DAY * day) for item in {*basket, *related}]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp"])


def sessions(n_sessions=1500, n_items=120, seed=0):
    """Short walks, one after another, that mostly go on to one of the next few items."""
    random, rows = np.random.default_rng(seed), []
    names = random.permutation(n_items)
    for session in range(n_sessions):
        item = random.integers(n_items)
        for _ in range(random.integers(2, 9)):
            rows.append((session, names[item], 1_700_000_000 + 60 * len(rows)))
            item += random.integers(1, 4) if random.random() < 0.8 else random.integers(n_items)
            item %= n_items
    return pd.DataFrame(rows, columns=["user", "item", "timestamp"])


def steps_of(log):
    """For each user a list of baskets, oldest first."""
    baskets = defaultdict(lambda: defaultdict(list))
    moments = log["timestamp"] if "timestamp" in log else range(len(log))
    for user, item, moment in zip(log["user"], log["item"], moments, strict=True):
        baskets[user][moment].append(item)
    return {user: [own[moment] for moment in sorted(own)] for user, own in baskets.items()}


def faded(baskets, fade, n_items):
    values = np.zeros(n_items)
    for age, basket in enumerate(reversed(baskets)):
        values[list(set(basket))] += (1 + age) ** -fade
    return values


def catalogue(n_items=80, n_new=8):
    """For `shop`: neighbours share a range, and each new item is a variant of one that sells."""
    like = np.append(np.arange(n_items), 5 * np.arange(n_new))
    items = np.arange(len(like))
    table = {"item": items, "name": [f"model{n} edition{item}" for item, n in enumerate(like)]}
    table |= {"range": [f"r{n // 4}" for n in like], "category": [f"c{n % 3}" for n in like]}
    return pd.DataFrame(table | {"in_stock": items % 7 > 0, "price": 1.5 + items % 5})


def browsing(n_users=400, n_items=60, seed=0):
    """Views within a range, of which some go into the cart. Purchases mostly come from there."""
    random, rows = np.random.default_rng(seed), []
    appeal = random.uniform(0.2, 1, n_items)
    for user in range(n_users):
        start = 1_700_000_000 + DAY * random.integers(60)
        for step, item in enumerate((user % 6 * 10 + random.choice(16, 10, False)) % n_items):
            has_cart = random.random() < 0.3
            is_bought = random.random() < appeal[item] * (0.8 if has_cart else 0.15)
            kinds = (
                ["view"] * random.integers(1, 3) + ["cart"] * has_cart + ["buy"] * int(is_bought)
            )
            times = start + DAY * step + 3600 * np.arange(len(kinds)) ** 3
            rows += [(user, item, *event) for event in zip(kinds, times, strict=True)]
    return pd.DataFrame(rows, columns=["user", "item", "event", "timestamp"])
