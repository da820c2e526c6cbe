import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.utils import parameters_to_vector

from hpcrl.runtime.comm.group import Group, finish
from hpcrl.unizero import cpu
from hpcrl.unizero.learning import balance
from hpcrl.unizero.learning.batches import cut_batch
from hpcrl.unizero.learning.learner import Learner
from hpcrl.unizero.learning.losses import losses, term_weights
from hpcrl.unizero.learning.replay import Replay
from hpcrl.unizero.networks.model import new_model
from hpcrl.unizero.networks.transformer import Dropout
from hpcrl.unizero.roles.shard import TaskShard
from hpcrl.unizero.tasks.envs import describe_task
from tests.unizero.helpers import (
    CHOOSING,
    CPU,
    LOOKING,
    STEERING,
    new_job,
    run_settings,
    segments,
    settings,
    shaken,
)

TASKS = "env.ids=[CartPole-v1,Pendulum-v1]"


def prepared(config, group):
    """Return a learner, and this rank's shards with the same experience on any number of ranks."""
    torch.set_num_threads(1)
    tasks = [describe_task(config.env, name) for name in config.env.tasks]
    learner, shards = Learner(config, tasks, CPU), []
    shaken(learner.model), shaken(learner.target, 1)
    for number, ranks_of_task in enumerate(balance.ranks_of_tasks(len(tasks), group.size)):
        if group.rank in ranks_of_task:
            shards.append(shard := TaskShard(number, ranks_of_task, group.rank, learner, config))
            shard.group = group.subgroup(ranks_of_task)
            shard.replay.add_segments(segments(tasks[number], 9, 5, np.random.default_rng(number)), 0)
            shard.begin_round(0)
    return learner, shards


def after_two_rounds(config, group):
    learner, shards = prepared(config, group)
    reports = []
    for _ in range(2):
        for _ in range(2):
            for shard in shards:
                finish(shard.add_gradient([7, 2, 5][shard.number], [0.5, 1.2, 1.3][shard.number]))
            terms, norm, _ = finish(learner.update(group))
            reports.append([*terms.ravel(), norm])
        for shard in shards:
            finish(shard.end_round(new_job(config)))
    state = learner.state()
    return reports, state["optimiser"]["mean"], learner.optimiser.parameters, state["entropy_bonuses"]["mean"]


@pytest.mark.mpi
@pytest.mark.slow
def test_the_update_is_the_same_on_1_2_and_3_ranks(world):
    """With uneven blocks of tasks, and with shared tasks, one of which has more ranks than windows."""
    options = "model.dropout=0.2 model.experts=4 model.task_embedding=add replay.priorities=error"
    options += (
        " loss.adaptive_entropy_updates=10 learning.max_gradient_norm=0.1 collect.games=1 learning.rate=1e-4"
    )
    for ids in (TASKS, "env.ids=[Pendulum-v1,CartPole-v1,Acrobot-v1]", "env.ids=[Acrobot-v1]"):
        config = settings(ids, *options.split())
        reports, moments, weights, bonuses = after_two_rounds(config, Group())
        assert min(report[-1] for report in reports) > 0.1  # So the clipping counts.
        for ranks in range(2, min(3, world.size) + 1):
            if world.rank < ranks:
                shared = after_two_rounds(config, world.subgroup(range(ranks)))
                assert_allclose(shared[0], reports, rtol=1e-3, atol=1e-5)
                assert_allclose(shared[1], moments, atol=1e-3 * np.abs(moments).max())
                # Adam makes a full step of a gradient that is only rounding, such as that of a key's bias.
                assert float((shared[2] - weights).abs().quantile(0.99)) < 1e-6
                assert_allclose(shared[3], bonuses, atol=1e-5)
            finish(world.barrier())


def test_updates_equal_torchs_adamw_on_the_weighted_mean_of_the_tasks():
    config = run_settings(
        TASKS, "learning.weight_decay=0.5", "learning.max_gradient_norm=0.3", "collect.games=1"
    )
    learner, shards = prepared(config, Group())
    model, target = (shaken(new_model(config.model, learner.model.tasks, 0, CPU)) for _ in range(2))
    model.load_state_dict(learner.model.state_dict())
    target.load_state_dict(learner.target.state_dict())
    for copy in model, target:
        copy.set_normalisations(learner.normalisations)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim >= 2], "weight_decay": 0.5},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    adamw, rng = torch.optim.AdamW(groups, config.learning.rate, (0.9, 0.95)), np.random.default_rng(0)
    factors = [[10, 1, 0.5, 1, 1, -0.005], [10, 0.3, 0.3, 0.1, 1, -0.005]]
    for _ in range(3):
        adamw.zero_grad()
        for shard, weight in zip(shards, (0.4, 1.6), strict=True):
            number = shard.number
            assert_allclose(term_weights(config.loss, shard.task), factors[number])
            batch = cut_batch(
                shard.replay, *shard.replay.draw(6, rng), window=3, return_steps=2, discount=0.9
            )
            learner.add_gradient(number, batch, weight)
            terms = losses(model.views[number], target.views[number], batch).terms
            (terms @ torch.tensor(term_weights(config.loss, shard.task)) * weight / 2).backward()
        _, norm, _ = finish(learner.update(Group()))
        assert norm == pytest.approx(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)), rel=1e-3)
        adamw.step()
        with torch.no_grad():
            for target_weight, leader in zip(target.parameters(), model.parameters(), strict=True):
                assert target_weight.grad is None
                target_weight.copy_(0.95 * target_weight + 0.05 * leader)
    for ours, theirs in ((learner.model, model), (learner.target, target)):
        gaps = parameters_to_vector(ours.parameters()) - parameters_to_vector(theirs.parameters())
        assert float(gaps.detach().abs().quantile(0.995)) < 1e-5  # Some gradients are only rounding.


@pytest.mark.parametrize("task", [0, 1, 2])
@pytest.mark.parametrize(
    "words",
    [
        "model.layers=1 model.window=1 model.context=1 model.bins=8 model.bin_limit=1 model.token_shift=true",
        "model.token_shift=true",
        "model.shared_heads=true loss.label_smoothing=0.1 learning.freeze=[actions] loss.entropy=0.5",
        "model.positions=rotary model.dropout=0.2 model.predict_change=false model.image_encoder=keypoints",
    ],
)
def test_the_gradient_by_hand_equals_autograds(words, task):
    config, rng = settings(*words.split()), np.random.default_rng(0)
    learner = Learner(config, [CHOOSING, STEERING, LOOKING], CPU)
    model, target = shaken(learner.model).views[task], shaken(learner.target, 1).views[task]
    assert cpu.can_run(model)
    replay = Replay(model.task, config.replay, 8)
    replay.add_segments(segments(model.task, 4, 6, rng, terminated=([False] * 5 + [True]) * 4), 0)
    starts, importance = replay.draw(13, rng)[0], rng.random(13, np.float32)
    batch = cut_batch(replay, starts, importance, window=config.model.window, return_steps=2, discount=0.9)
    drops = [Dropout(config.model.dropout, 0, 13, slice(None)) for _ in range(2)]

    terms, errors = losses(model, target, batch, drop=drops[0], smoothing=config.loss.label_smoothing)
    terms.backward(torch.tensor(term_weights(config.loss, model.task)))
    expected = {name: p.grad.clone() for name, p in learner.model.named_parameters() if p.requires_grad}
    learner.optimiser.gradient.zero_()
    assert_allclose(learner.add_gradient(task, batch, 3.0, drops[1]), errors, rtol=1e-3, atol=1e-3)
    for name, gradient in expected.items():
        bound = 1e-5 + 3e-4 * float(gradient.abs().max())
        assert_allclose(learner.model.get_parameter(name).grad, gradient, atol=bound, err_msg=name)
    assert_allclose(finish(learner.update(Group()))[0][task], terms.detach(), rtol=1e-4)


@pytest.mark.parametrize("task", [0, 1])
@pytest.mark.parametrize("form", ["batch", "sweep"])
def test_reanalyze_overwrites_some_targets_with_the_target_networks_search(task, form):
    words = {
        "batch": ["replay.reanalyze_share=0.01"],
        "sweep": ["replay.sweep_windows=3", "replay.segment=5"],
    }
    config, found = settings(TASKS, "collect.games=1", "search.method=gumbel", *words[form]), []
    for changed in (None, "model", "target"):
        learner, shards = prepared(config, Group())
        shard = shards[task]
        if changed:
            shaken(getattr(learner, changed), 2)
        before = {name: shard.replay[name].copy() for name in ["policy", *["sampled_actions"] * task]}
        finish(shard.sweep() if form == "sweep" else shard.add_gradient(8, 1.0))
        for name, old in before.items():
            rows = np.count_nonzero((shard.replay[name] != old).reshape(len(old), -1).any(1))
            assert rows == 8 if form == "sweep" else 1 <= rows <= 3
        found.append(shard.replay["policy"][:45].copy())
    assert_array_equal(found[0], found[1])
    assert not np.array_equal(found[0], found[2])
    assert_allclose(found[0].sum(1), 1, atol=1e-5)
