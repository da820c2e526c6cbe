"""What only some old runs have. The stored runs of the releases are tested with every application's."""

import copy

import numpy as np
from numpy.testing import assert_array_equal

from hpcrl import migrations
from hpcrl.runtime.store import storage
from tests import format1


def as_stored(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "upgrade", lambda tree: tree)
        return storage.read(path)


def test_a_reward_that_is_not_finite_is_read_as_zero():
    rows = {"reward": np.float32([1, np.nan, -np.inf, 2])}
    chunk = migrations.upgrade({"format_version": 1, "app": "unizero", "rows": rows})
    assert chunk["rows"]["reward"].tolist() == [1, 0, 0, 2]


def test_a_pretrained_task_keeps_its_normalisation_and_each_task_its_statistics(monkeypatch):
    """CartPole has four inputs. Pendulum has three, and came from run.init_from."""
    old = as_stored(format1.RUNS / "unizero/checkpoints/00000001.h5", monkeypatch)
    trainer = old["roles"]["trainer"]["0"]
    trainer["normaliser"] = {"moments": np.arange(28.0).reshape(2, 14), "fixed": [1]}
    trainer["model"]["reward_scales"] = np.array([1, 0.25])

    new = migrations.upgrade(copy.deepcopy(old))["roles"]["trainer"]["0"]["normalisers"]

    shift, scale = (
        trainer["model"]["weights"][f"encoders.Pendulum-v1.{name}"] for name in ("centre", "scale")
    )
    assert_array_equal(new["1"]["pretrained"], [0.25, *shift, *scale])
    assert not new["0"]["pretrained"].any()
    assert (new["0"]["moments"].tolist(), new["1"]["moments"].tolist()) == ([*range(14)], [*range(14, 25)])
