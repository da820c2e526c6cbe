"""Which GPUs count as usable, and who may open them."""

import pytest
import torch

from hpcrl.runtime import catalogue
from hpcrl.runtime.comm import hardware, placement
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.tools.study.shares import deal_gpus

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
EXCLUSIVE = Hardware("node", 1, ("a", "b"), exclusive_gpus=("a", "b"))


def placed(name, ranks, values=None):
    app = catalogue.find(name)
    config = resolve.build(app.config, values or {})
    return placement.place(app.roles, app.plan(config, ranks), ranks, config.run)


@pytest.mark.parametrize(
    ("built_for", "capability", "runs"),
    [
        (CUDA_13, (6, 0), False),  # P100
        (CUDA_13, (7, 0), False),  # V100
        (CUDA_13, (7, 5), True),  # T4
        (CUDA_13, (8, 9), True),  # L40
        (CUDA_13, (13, 0), True),
        (CUDA_12, (7, 0), True),
        (CUDA_12, (10, 0), False),  # B200
        (["sm_100a"], (10, 3), False),
        (["compute_100f"], (10, 3), True),
        (["compute_100f"], (12, 0), False),
        ([], (7, 0), True),
    ],
)
def test_a_build_runs_on_the_gpus_that_it_has_code_for(built_for, capability, runs):
    assert hardware.has_kernels(built_for, *capability) == runs


def test_a_gpu_without_kernels_is_passed_over_and_the_build_for_it_is_named(monkeypatch):
    monkeypatch.setattr(hardware, "visible_gpus", lambda: (None, "new"))
    ranks = hardware.survey(Group())
    (in_a_study,) = deal_gpus(ranks, [[0]])
    assert [placed("unizero", own).instances[0].device for own in (ranks, in_a_study)] == ["cuda:1"] * 2
    assert "whl/cu126" in placement.unusable_gpu_advice(ranks)


def test_an_exclusive_gpu_is_opened_by_one_process():
    assert [instance.device for instance in placed("unizero", [EXCLUSIVE] * 2).instances] == [
        "cuda:0",
        "cuda:1",
    ]
    placed("gomoku", [EXCLUSIVE])  # All of its roles are in one process.
    with pytest.raises(
        UsageError, match=r"cuda:0 on node is in exclusive mode.* ranks 0,2 \(trainer\).* MPS"
    ):
        placed("unizero", [EXCLUSIVE] * 3)


def test_trials_share_no_exclusive_gpu():
    first, second, third = deal_gpus([EXCLUSIVE] * 3, [[0], [1], [2]])
    placed("unizero", second)
    placed("unizero", third, {"run.device": "cpu"})
    with pytest.raises(UsageError, match="several trials would open it"):
        placed("unizero", first)


def test_trainers_that_outnumber_the_gpus_get_a_warning():
    node = Hardware("node", 1, ("a", "b"))
    assert placement.crowded_gpu_advice(placed("unizero", [node] * 2)) is None
    assert placement.crowded_gpu_advice(placed("gomoku", [node] * 24)) is None
    assert "24 ranks of the trainer role share 2 GPUs" in placement.crowded_gpu_advice(
        placed("unizero", [node] * 24)
    )


def test_asking_whether_a_gpu_is_broken_opens_none():
    was_open = torch.cuda.is_initialized()
    assert not hardware.gpu_is_broken() and torch.cuda.is_initialized() == was_open
