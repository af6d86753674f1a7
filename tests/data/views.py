"""Interactions as plain dictionaries, keyed by (user, item)."""


def _by_pair(data, matrix, values):
    rows, columns = matrix.tocoo().coords
    pairs = zip(data.user_ids[rows].tolist(), data.item_ids[columns].tolist(), strict=True)
    return dict(zip(pairs, values, strict=True))


def entries(data):
    return _by_pair(data, data.matrix, data.matrix.data.tolist())


def times(data):
    return _by_pair(data, data.matrix, data.times.astype("datetime64[s]").astype(str).tolist())


def seen(data):
    return set(_by_pair(data, data.seen, data.seen.data))
