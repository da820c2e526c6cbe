import os
import pickle

import h5py
import numpy as np
import pytest

import hpcrl
from hpcrl.rl.replay import ReplayBuffer
from hpcrl.runtime.errors import DamagedFile, UsageError
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Chunks

TREE = {
    "ALE/Pong-v5": {"weights": np.arange(6, dtype=np.float16).reshape(2, 3), "empty": np.zeros((0, 2))},
    "rng": np.random.default_rng(0).bit_generator.state,
    "values": {"none": None, "flag": True, "text": "é", "list": [[1], "a"], "scalar": np.array(2.5)},
}


def reseal(path):
    data = path.read_bytes()
    path.write_bytes(storage._seal(memoryview(data)) + data[512:])


def test_a_tree_survives_and_any_flipped_byte_is_noticed(tmp_path):
    storage.write(tmp_path / "a.h5", "toy", TREE)
    np.testing.assert_equal(storage.read(tmp_path / "a.h5"), TREE | {"app": "toy", "format_version": 2})
    whole = (tmp_path / "a.h5").read_bytes()
    for place in range(0, len(whole), 23):
        (tmp_path / "b.h5").write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        with pytest.raises(DamagedFile):
            storage.read(tmp_path / "b.h5")


def test_loading_runs_no_code_and_follows_no_link(tmp_path):
    class MakesADirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "best.h5"
    path.write_bytes(pickle.dumps(MakesADirectory()))
    with pytest.raises(UsageError, match="not an hpcrl file"):
        hpcrl.load(path)
    assert not (tmp_path / "ran").exists()

    storage.write(path, "runtime.mpi", {"settings": "{}", "model": {"a": 1}})
    with pytest.raises(UsageError, match="does not have"):
        hpcrl.load(path)

    with h5py.File(path, "r+") as file:
        file["outside"] = h5py.ExternalLink("other.h5", "/")
    reseal(path)
    with pytest.raises(UsageError, match="is a link"):
        hpcrl.load(path)


def test_a_window_holds_the_newest_rows_through_saves_and_restores(tmp_path):
    rng, chunks, added = np.random.default_rng(0), Chunks(tmp_path, "toy", "learner0"), 0
    window = ReplayBuffer(50, {"number": ((), np.int64)})
    for serial in range(1, 30):
        for count in rng.integers(0, 70 if serial % 5 == 0 else 15, size=2):
            window.add({"number": np.arange(added, added + count)})
            added += count
        chunks.begin(serial)
        state = {"chunks": window.save(chunks)}
        if serial % 3 == 0:
            window = ReplayBuffer(50, {"number": ((), np.int64)})
            window.restore(chunks, [state], 0, 1)
        assert window.take(np.arange(len(window)))["number"].tolist() == list(range(added))[-50:]
    stored = np.concatenate([storage.read(path)["rows"]["number"] for path in tmp_path.glob("replay/*")])
    assert len(set(stored)) == len(stored)
