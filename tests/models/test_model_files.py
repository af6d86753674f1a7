import errno
import io
import json
import pickle
import signal
import subprocess
import sys
import zipfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from oxicuda_py.backends import cuda
from oxicuda_py.host import archive, memory
from oxicuda_py.serving import storage
from oxicuda_py.training import checkpoint
from tests.handmade import random_sparse

RATINGS = random_sparse((30, 8), 0.4, 0, values=(1, 2, 3, 4, 5))
AWKWARD_IDS = ["0104257", "104257", "", "NA", "trailing\0", "é\n,漢", "\ud800", "x" * 100_000]


def as_bytes(text):
    return np.frombuffer(text.encode(), np.uint8)


def format_1_slim(**header_changes):
    """Field by field, as docs/reference/model-files.md has it. Every release must open this."""
    header = {
        "format": "oxicuda model",
        "version": 1,
        "written_by": "0.1.0",
        "model": "SLIM",
        "parameters": {
            "lambda_l1": 0.5,
            "lambda_l2": 20.0,
            "max_iter": 100,
            "tol": 0.0001,
            "top_k": None,
            "max_neighbors": None,
            "solver": "auto",
            "backend": "cuda",
            "device": 3,
            "n_threads": None,
            "memory_limit": "6GB",
        },
        "rule": {"binary": True, "threshold": 4.0, "duplicates": "last"},
        "fitted": {"backend_": "cuda", "solver_": "gram"},
    }
    return {
        "header": as_bytes(json.dumps(header | header_changes)),
        "item_id_bytes": as_bytes("007é7"),
        "item_id_offsets": np.array([0, 3, 5, 6], np.int64),
        "item_popularity": np.array([1, 5, 9], np.int64),
        "weights_indptr": np.array([0, 2, 3, 3], np.int32),
        "weights_indices": np.array([1, 2, 2], np.int32),
        "weights_data": np.array([0.25, 0.5, 0.125], np.float32),
        "converged_": np.array([True, True, False]),
        "n_updates_": np.array([0, 1, 300], np.int64),
        "max_step_": np.array([0, 0, 0.5], np.float32),
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture(params=[ox.SLIM, ox.EASE])
def model(request):
    return request.param(lambda_l2=np.float32(3), backend="numpy").fit(RATINGS)


def test_a_format_1_slim_file_opens(path):
    np.savez(path, **format_1_slim())
    model = ox.load(path)
    assert (type(model), model.lambda_l2, model.solver_) == (ox.SLIM, 20, "gram")
    assert model.converged_.tolist() == [True, True, False]
    recs = model.recommend(items={"007": 5, "é": 3}).to_frame()
    assert recs.to_dict("list") == {"rank": [1], "item": ["7"], "score": [0.5]}
    assert model.recommend(items=[], no_signal="popular").indices.tolist() == [2, 1, 0]


def test_a_format_1_ease_file_opens(path):
    header = {
        "format": "oxicuda model",
        "version": 1,
        "written_by": "0.1.0",
        "model": "EASE",
        "parameters": {
            "lambda_l2": 80.0,
            "top_k": None,
            "backend": "auto",
            "device": None,
            "n_threads": None,
            "memory_limit": None,
        },
        "rule": {"binary": False, "threshold": None, "duplicates": "sum"},
        "fitted": {"backend_": "cpu"},
    }
    np.savez(
        path,
        header=as_bytes(json.dumps(header)),
        item_ids=np.array([2**62 + 1, -5], np.int64),
        item_popularity=np.array([1, 2], np.int64),
        weights=np.array([[0, -0.5], [0.25, 0]], np.float32),
    )
    model = ox.load(path)
    assert (type(model), model.lambda_l2) == (ox.EASE, 80)
    recs = model.recommend(items=[-5, -5]).to_frame()
    assert recs.to_dict("list") == {"rank": [1], "item": [2**62 + 1], "score": [0.5]}


def test_save_writes_the_fields_of_format_1_and_what_later_formats_add(path, tmp_path):
    fields = format_1_slim(written_by=ox.__version__)
    np.savez(path, **fields)
    ox.load(path).save(tmp_path / "again")
    with np.load(tmp_path / "again", allow_pickle=False) as written:
        header = json.loads(fields["header"].tobytes()) | {"version": 4}
        chosen = ["backend", "device", "memory_limit", "lambda_l1", "lambda_l2"]
        header |= {
            "chosen": chosen,
            "tuning": None,
            "reading": {
                "quantities_as_ratings": True,
                "skip_returns": False,
                "times_by_name": True,
                "target_event": False,
                "basket_column": False,
            },
            "n_events": None,
            "roles": None,
            "typical_history": None,
        }
        header["fitted"] |= {"lambda_l1_": 0.5, "lambda_l2_": 20}
        header["parameters"] = ox.SLIM().get_params() | header["parameters"]
        header["rule"] = asdict(ox.ValueRule()) | header["rule"]
        assert json.loads(written["header"].tobytes()) == header
        assert set(written) == set(fields)
        for name in fields.keys() - {"header"}:
            np.testing.assert_array_equal(written[name], fields[name], strict=True)


@pytest.mark.parametrize("ids", [None, [2**63 - 1, -3, 5, 4, 9, 8, 7, 6], AWKWARD_IDS])
def test_a_model_comes_back_exactly(model, path, ids):
    data = ox.Interactions(RATINGS, item_ids=ids)
    model.fit(data).save(path)
    loaded = ox.load(path)
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    np.testing.assert_array_equal(loaded.item_ids_, data.item_ids, strict=True)
    assert abs(loaded.weights_ - model.weights_).max() == 0
    np.testing.assert_array_equal(loaded.recommend(data).scores, model.recommend(data).scores)
    assert path.stat().st_size < 110_000  # one long id does not widen the others


def test_an_empty_w_and_a_subclass_are_saved(path):
    class Mine(ox.SLIM):
        pass

    with pytest.warns(ox.RecsysWarning, match="Every weight is zero"):
        model = Mine(lambda_l1=1e6, backend="numpy").fit(RATINGS)
    with pytest.warns(ox.RecsysWarning, match="this Mine will load as a plain SLIM"):
        model.save(path)
    assert ox.load(path).recommend(items=[1], k=2).indices.tolist() == [4, 6]


@pytest.mark.parametrize("model_class", [ox.SLIM, ox.EASE])
def test_a_model_recommends_the_same_where_there_is_no_gpu(backend, model_class, path):
    model = model_class(backend=backend, device=0).fit(RATINGS)
    expected = model.recommend(RATINGS, k=3).to_frame()
    model.save(path)
    pickled = pickle.dumps(model)

    def unavailable(*arguments):
        raise ox.BackendUnavailable("There is no GPU.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "gpu_present", lambda: False)
        patch.setattr(cuda, "open_backend", unavailable)
        assert b"cupy" not in pickled and b"oxicuda_py.backends" not in pickled
        for moved in (ox.load(path), pickle.loads(pickled)):
            assert moved.backend_ == backend
            found = moved.recommend(RATINGS, k=3).to_frame()
            pd.testing.assert_frame_equal(found, expected, check_exact=True)


@pytest.fixture(params=[ox.load, partial(ox.ItemModel.load, mapped=True)], ids=["read", "mapped"])
def load(request):
    return request.param


def test_a_file_cut_short_anywhere_is_refused(model, path, load):
    model.save(path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 23):
        path.write_bytes(whole[:length])
        with pytest.raises(ox.InvalidModelFile, match=r"model\.npz"):
            load(path)


def test_a_changed_byte_is_refused_or_harmless(model, path, load):
    model.save(path)
    whole, expected = path.read_bytes(), model.predict(RATINGS)
    n_refused = 0
    for position in range(0, len(whole), 7):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            np.testing.assert_array_equal(load(path).predict(RATINGS), expected)
        except ox.InvalidModelFile:
            n_refused += 1
    assert n_refused > len(whole) / 14


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("user,item\n1,2\n"),
        lambda path: path.write_bytes(pickle.dumps({"weights": 1})),
        lambda path: sp.save_npz(path, RATINGS),
        lambda path: np.savez(path, header=as_bytes("[1]")),
        lambda path: np.savez(path, header=np.array(["user", "item"])),
        lambda path: archive.ArchiveFormat("checkpoint").write(path, {}, {}),
    ],
)
def test_a_foreign_file_is_refused(path, write, load):
    write(path)
    with pytest.raises(ox.InvalidModelFile, match="not an oxicuda model file"):
        load(path)


@pytest.mark.parametrize(
    ("kind", "name", "mapped"),
    [
        (storage, "0.1.0/ease.npz", False),
        (storage, "0.3.0/ease.npz", True),
        (checkpoint, "0.2.0/checkpoint/columns-22.npz", False),
        (checkpoint, "0.3.0/checkpoint/checkpoint.npz", False),
    ],
)
def test_every_flipped_bit_of_the_directory_is_refused(path, kind, name, mapped):
    released = Path(__file__).parents[1] / "released" / name
    kind.FORMAT.read(released, mapped)
    with zipfile.ZipFile(released) as file:
        whole, directory = released.read_bytes(), file.start_dir
    for bit in range(8 * directory, 8 * len(whole)):
        changed = bytearray(whole)
        changed[bit // 8] ^= 1 << bit % 8
        path.write_bytes(changed)
        with pytest.raises(ox.InvalidModelFile, match="damaged"):
            kind.FORMAT.read(path, mapped)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_members_in_later_versions_of_npy_open(path, load, version):
    with zipfile.ZipFile(path, "w") as file:
        file.comment = b"Packed by another program."
        for name, array in format_1_slim().items():
            np.lib.format.write_array(member := io.BytesIO(), array, version)
            file.writestr(f"{name}.npy", member.getvalue())
    assert load(path).predict(items=["007"]).tolist() == [0, 0.25, 0.5]


SHORT_OF_RESOURCES = """
import os, resource, sys
import oxicuda_py as ox

path, limit, mapped = sys.argv[1:]
ox.ItemModel.load(path, mapped=bool(mapped))
sys.modules["psutil"] = None  # The allocation itself must fail, and no check before it.
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
most = used + 8_000_000 if limit == "RLIMIT_AS" else os.open(path, os.O_RDONLY) + 2
resource.setrlimit(getattr(resource, limit), (most, most))
try:
    ox.ItemModel.load(path, mapped=bool(mapped))
except Exception as error:
    print(repr(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(
    ("limit", "mapped", "cause"),
    [
        ("RLIMIT_AS", "", "InsufficientMemory"),
        ("RLIMIT_AS", "mapped", "InsufficientMemory"),
        ("RLIMIT_NOFILE", "mapped", "Too many open files"),
    ],
)
def test_a_sound_file_is_not_blamed_for_what_the_machine_lacks(path, limit, mapped, cause):
    np.savez(path, **format_1_slim(), unused=np.zeros(5_000_000))
    command = [sys.executable, "-c", SHORT_OF_RESOURCES, path, limit, mapped]
    assert cause in subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)


def test_a_failing_disk_is_not_taken_for_damage(model, path):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell():
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    model.save(path)
    with pytest.raises(OSError, match="Input/output error"):
        ox.load(Failing(path.read_bytes()))


def test_a_served_model_outlives_a_write_into_its_file(model, path):
    model.save(path)
    served, expected = ox.ItemModel.load(path), model.predict(items=[0, 1])
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(served.predict(items=[0, 1]), expected)


def test_a_missing_file_is_reported_as_such(path):
    with pytest.raises(FileNotFoundError):
        ox.load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 5}, "format 5.*Upgrade"),
        ({"model": "ALS"}, "'ALS'.*upgrade"),
        ({"version": "1"}, "version"),
        ({"parameters": {"alpha": 1}}, "no parameter 'alpha'"),
        ({"parameters": [1]}, "parameters"),
        ({"rule": {"binary": True}}, "rule"),
        ({"rule": {"binary": 3, "threshold": None, "duplicates": "last"}}, "binary"),
        ({"fitted": {}}, "no backend_"),
    ],
)
def test_a_bad_header_is_refused(path, changes, message):
    np.savez(path, **format_1_slim(**changes))
    with pytest.raises(ox.InvalidModelFile, match=message):
        ox.load(path)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("weights_indices", [1, 2, 3], "indices must be"),
        ("weights_indices", [1, -1, 2], "indices must be"),
        ("weights_indices", [1, 2**32 + 2, 2], "indices must be"),
        ("weights_indices", [1.0, 2.0, 2.0], "weights_indices"),
        ("weights_indptr", [0, 2, 3, 10**9], "weights_indptr"),
        ("weights_indptr", [0, 3, 2, 3], "weights_indptr"),
        ("weights_indptr", [0, 2, 3], "weights_indptr"),
        ("weights_data", [0.5, np.nan, 1], "nan"),
        ("weights_data", None, "no weights_data"),
        ("weights", np.ones((3, 4)), "shape"),
        ("weights", np.full((3, 3), np.inf), "finite"),
        ("item_id_offsets", [0, 3, 4, 6], "UTF-8"),
        ("item_id_offsets", [0, 3, 5, 10**12], "item_id_offsets"),
        ("item_ids", [7, 8, 7], "distinct"),
        ("item_ids", np.empty(0, int), "no items"),
        ("item_popularity", [1, 2], "item_popularity"),
        ("item_latest", [1, 2], "item_latest"),
        ("converged_", [True], "converged_"),
        ("max_step_", np.array([{}, {}, {}]), "Object arrays|array of numbers"),
    ],
)
def test_a_bad_array_is_refused(path, name, value, message, load):
    fields = format_1_slim() | {name: value}
    np.savez(path, **{name: value for name, value in fields.items() if value is not None})
    with pytest.raises(ox.InvalidModelFile, match=f"damaged.*{message}"):
        load(path)


def test_a_file_without_its_report_can_be_served_but_not_fitted_again(path):
    np.savez(path, **{name: a for name, a in format_1_slim().items() if name != "converged_"})
    assert ox.ItemModel.load(path).recommend(items=["007"], k=1).items == ["7"]
    with pytest.raises(ox.InvalidModelFile, match="it has no converged_"):
        ox.load(path)


def test_absurd_sizes_are_refused(path, load):
    claim = io.BytesIO()
    description = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(claim, description)
    for zip_size, message in [
        (0, "cut short or corrupt"),
        (4 * 10**12, r"claims 4\.0 TB|Overlapped"),
    ]:
        np.savez(path, **format_1_slim())
        with zipfile.ZipFile(path, "a") as file:
            file.writestr("weights.npy", claim.getvalue())
            member = file.getinfo("weights.npy")
            member.compress_size = member.file_size = member.file_size + zip_size
        with pytest.raises(ox.InvalidModelFile, match=message):
            load(path)


def test_a_file_larger_than_free_memory_is_refused(path, monkeypatch):
    np.savez(path, **format_1_slim(), weights=np.zeros((1000, 1000), np.float32))
    monkeypatch.setattr(memory, "free_host_memory", lambda: 10**6)
    with pytest.raises(ox.InsufficientMemory, match="needs 4 MB"):
        ox.load(path)


def test_a_file_that_was_compressed_or_byte_swapped_opens(path, load):
    fields = {name: a.astype(a.dtype.newbyteorder(">")) for name, a in format_1_slim().items()}
    for save in (np.savez, np.savez_compressed):
        save(path, **fields)
        assert load(path).predict(items=["007"]).tolist() == [0, 0.25, 0.5]


@pytest.mark.parametrize("text", ["", "[[", "3", '[["a"]]', '["a","b","c"]', "[[1],[],[]]"])
def test_a_damaged_table_of_items_is_refused_when_it_is_used(path, load, text):
    np.savez(path, **format_1_slim(table={"name": False}), table_0=as_bytes(text))
    with pytest.raises(ox.InvalidModelFile, match="table of items is damaged"):
        load(path).recommend(items=["007"]).to_frame()


def test_a_mapped_model_outlives_the_replacement_of_its_file(model, path):
    model.save(path)
    served, expected = ox.ItemModel.load(path, mapped=True), model.predict(items=[0, 1])
    assert not served.contents.weights.values.flags.owndata
    if sys.platform == "linux":
        assert str(path) in Path("/proc/self/maps").read_text()
    model.set_params(lambda_l2=1000).fit(RATINGS).save(path)
    np.testing.assert_array_equal(served.predict(items=[0, 1]), expected)


KILLED_WHILE_SAVING = """
import os, signal, sys
import oxicuda_py as ox

model = ox.load(sys.argv[1])
model.weights_ = model.weights_ * 2
class Fatal:
    def __array__(self, dtype=None, copy=None):
        os.kill(os.getpid(), signal.SIGKILL)
model.item_model_.contents.report["max_step_"] = Fatal()  # the last array to be written
model.save(sys.argv[1])
"""


def test_a_kill_during_save_leaves_the_previous_file(path, pytestconfig):
    np.savez(path, **format_1_slim())
    before = path.read_bytes()
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, path]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -signal.SIGKILL
    assert len(list(path.parent.iterdir())) == 2  # it had begun to write
    assert path.read_bytes() == before
