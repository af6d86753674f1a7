"""An output replaces only a file of its own kind."""

import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from tests.logs import shop

LOG = shop(40)


@pytest.fixture(scope="module")
def model():
    return ox.SLIM().fit(LOG)


def write(frame, path):
    separator = "\t" if ".tsv" in path.name else ","
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(
        path, sep=separator, index=False
    )


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.parquet"])
@pytest.mark.parametrize(
    "other",
    [LOG, LOG.assign(score=5), LOG.rename(columns={"timestamp": "score"})[["item", "user"]]],
)
def test_lists_replace_lists_and_no_other_table(model, tmp_path, name, other):
    write(other, path := tmp_path / name)
    before = path.read_bytes()
    for table in (model.recommend(LOG), model.similar_items(), model.score_pairs(LOG, LOG)):
        with pytest.raises(ox.InvalidConfig, match="another kind of table"):
            ox.write_table(table, path)
    with pytest.raises(ox.InvalidConfig, match="is no model"):
        model.save(path)
    assert path.read_bytes() == before
    path.unlink()
    for k in (3, 1):
        ox.write_table(model.recommend_batches(LOG, k), path)
    assert ox.read_interactions(path).matrix.nnz == 40


@pytest.mark.parametrize(
    "name", ["lists.db", "lists.json", "lists", "lists.gz", "lists.parquet.gz"]
)
def test_an_unknown_ending_is_refused(model, tmp_path, name):
    with pytest.raises(ox.InvalidConfig, match="not written with this ending"):
        ox.write_table(model.recommend(LOG), tmp_path / name)
    assert not any(tmp_path.iterdir())


def test_a_model_replaces_neither_a_matrix_nor_a_checkpoint(model, tmp_path):
    sp.save_npz(tmp_path / "log.npz", ox.read_interactions(LOG).matrix)
    ox.SLIM().fit(LOG, checkpoint=tmp_path / "work")
    for path in (tmp_path / "log.npz", tmp_path / "work/checkpoint.npz"):
        with pytest.raises(ox.InvalidConfig, match="is no model"):
            model.save(path)
    with pytest.raises(ox.InvalidConfig, match="named like a table"):
        model.save(tmp_path / "model.csv")


def test_a_model_with_no_weights_does_not_replace_one_that_has_them(model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    empty = ox.EASE(top_k=3).fit(LOG.assign(user=range(len(LOG))))
    with pytest.raises(ox.RecsysError, match="no weights"):
        empty.save(path)
    assert type(ox.load(path)) is ox.SLIM
