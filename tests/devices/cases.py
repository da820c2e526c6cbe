"""Each piece of work that a GPU does, on any device, for the tests and for benchmarks/gpu.py.

A case yields once when the device has been given all of its work, and then yields its results by name.
"""

import functools
from unittest import mock

import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from hpcrl.alphazero.games.config import BoardGameConfig
from hpcrl.alphazero.games.networks.module import device_inference
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.learning import learner as alphazero
from hpcrl.alphazero.learning.batches import Batch
from hpcrl.envs.spaces import Spaces
from hpcrl.gomoku import config as gomoku
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.networks.linenet.compiled import LineInference
from hpcrl.gomoku.networks.modules import HalfInference
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn import devices
from hpcrl.nn.encoders import layers
from hpcrl.nn.optim import FlatAdamW
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.networks.acting import TorchActing
from hpcrl.rl.on_policy.policy import memory_width, with_memory
from hpcrl.rl.on_policy.settings import LearningSettings
from hpcrl.robot.autoencoder import config as autoencoder
from hpcrl.robot.autoencoder.gradient import Gradient
from hpcrl.robot.autoencoder.model import Autoencoder
from hpcrl.robot.learning import sac
from hpcrl.robot.learning.compiled import CompiledLearner
from hpcrl.robot.learning.plain import TorchLearner
from hpcrl.robot.networks import architecture as sac_architecture
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.unizero.learning import learner as unizero
from hpcrl.unizero.roles.shard import TaskShard
from hpcrl.unizero.search.history import History
from hpcrl.unizero.search.planner import Planner
from tests.actor_critic.definitions import ACTIONS
from tests.actor_critic.helpers import new_model, random_observations, random_rollout, update
from tests.gomoku.networks import crowded_planes, lively
from tests.unizero import helpers
from tests.unizero.helpers import BOARD, CHOOSING, LOOKING, STEERING

CALLS = 5  # Two eager ones, the capture, and two replays.
RULES = Rules(7, 9)
LINES, ALL_POINTS = gomoku.Network(blocks=2, channels=16, points=20), gomoku.Network(blocks=1, points=0)
CONVOLUTIONS = gomoku.Network(lines=False, blocks=1, channels=8)
# Of the CPU's result's length. bfloat16 keeps 8 bits, and Adam makes small gradients' errors as large as any.
TOLERANCES = {"outputs": 0.05, "losses": 0.05, "gradients": 0.15, "steps": 0.4}
FLOAT32_TOLERANCES = {"outputs": 0.002, "losses": 0.001, "gradients": 0.002, "steps": 0.04}


def errors(found, expected):
    """Return each result's distance from the CPU's, as a share of that one's length."""
    assert found.keys() == expected.keys()
    return {n: np.linalg.norm(found[n] - expected[n]) / np.linalg.norm(expected[n]) for n in expected}


def results(case, device, *, cpu_bfloat16=False):
    torch.manual_seed(0)
    with mock.patch.object(layers, "CPU_HAS_BFLOAT16", cpu_bfloat16):
        return list(case(torch.device(device)))[-1]


def _joined(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def _learnt(optimiser, before, losses):
    """Return the results of updates. A GPU gives each one's losses with the next."""
    losses = losses[:-1] if devices.on_cpu(before.device) else losses[1:]
    steps = (optimiser.parameters - before).cpu().numpy()
    return {"losses": _joined(losses), "gradients": optimiser.state()["mean"], "steps": steps}


def gomoku_inference(network, device):
    snapshot, planes = lively(network), crowded_planes(RULES, network, 60)
    if not devices.on_cpu(device):
        runner = HalfInference(snapshot, str(device), 1)
    else:
        runner = LineInference(snapshot, exact=True) if network.lines else inference_for(snapshot)
    futures = []
    for call in range(CALLS + 1):
        if call == CALLS:
            runner.load({name: 0.5 * w for name, w in snapshot.weights.items()})
        futures.append(runner.submit(planes[5 * call : 20 + 3 * call]))
    yield
    yield {"outputs": _joined(output for future in futures for output in future.result())}


def gomoku_update(network, device):
    game, rng = Gomoku(gomoku.GomokuConfig(network=network)), np.random.default_rng(0)
    learner = alphazero.Learner(game, lively(network), gomoku.Trainer(warmup_updates=3), device)
    before, losses = learner.optimiser.parameters.clone(), []
    for planes in torch.from_numpy(crowded_planes(RULES, network, 16 * CALLS)).split(16):
        illegal = (planes[:, 0] + planes[:, network.history]).flatten(1).float()
        policies = (3 * torch.tensor(rng.normal(size=illegal.shape)) - 1e4 * illegal).softmax(1).float()
        batch = Batch(planes, policies, illegal, torch.tensor(rng.uniform(-1, 1, 16)).float())
        losses.append(list(finish(learner.update(batch, 16, Group())).values()))
    yield
    yield _learnt(learner.optimiser, before, losses)


def _board_game():
    """Return the game, a network whose blocks are not the identity, and random openings."""
    game, rng = (
        BoardGame(BoardGameConfig(game={"id": "examples.connect_three:ConnectThree"})),
        np.random.default_rng(0),
    )
    snapshot = game.networks.new()
    for array in snapshot.weights.values():
        array += rng.normal(0, 0.03, array.shape)
    return game, snapshot, game.encoding.inputs([game.random_opening(4, rng) for _ in range(16 * CALLS)])


def board_game_inference(device):
    game, snapshot, inputs = _board_game()
    runner = (
        game.networks.inference(snapshot, "cpu", 1)
        if devices.on_cpu(device)
        else device_inference(snapshot, str(device), 1)
    )
    futures = [runner.submit(inputs[5 * call : 20 + 3 * call]) for call in range(CALLS)]
    yield
    yield {"outputs": _joined(output for future in futures for output in future.result())}


def board_game_update(device):
    game, snapshot, inputs = _board_game()
    learner = alphazero.Learner(game, snapshot, gomoku.Trainer(warmup_updates=3), device)
    before, losses = learner.optimiser.parameters.clone(), []
    for some in torch.from_numpy(inputs).split(16):
        policies = (3 * some[:, 1].sum(1)).softmax(1)  # Targets that can be learnt: the mover's columns.
        batch = Batch(some, policies, 0 * policies, some[:, 1, -1, 1:4].mean(1))
        losses.append(list(finish(learner.update(batch, 16, Group())).values()))
    yield
    yield _learnt(learner.optimiser, before, losses)


def _actor_critic(name, shape, actions, memory):
    space = Box(0, 255, shape, np.uint8) if len(shape) == 3 else Box(-5, 5, shape)
    return new_model(Spaces(space, ACTIONS[actions], flatten=False), name=name, memory=memory)


def actor_critic_inference(name, shape, actions, memory, device):
    model, futures = _actor_critic(name, shape, actions, memory), []
    inference = TorchActing(model, str(device), None)
    for call in range(CALLS):
        inputs = random_observations(model.spaces, 7 - call)
        if memory == "gru":
            inputs = with_memory(inputs, np.full((len(inputs), memory_width(model)), call / 5, np.float32))
        futures.append(inference.submit(inputs))
    yield
    yield {"outputs": _joined(output for future in futures for output in future.result())}


def actor_critic_update(name, shape, actions, memory, method, device):
    model, rng, losses = _actor_critic(name, shape, actions, memory), np.random.default_rng(0), []
    # Returns lie far from the values. A gradient of mere noise would show each ReLU that rounding flips.
    settings = LearningSettings(
        method=method, rho_cap=1.5, ratio_cap=2, rate=1e-4, max_gradient_norm=2, epochs=1, reward_scale=5
    )
    learner = Learner(model, settings, compiled=False, device=str(device))
    for call in range(CALLS):
        rollout = random_rollout(model, 4, 4, rng)
        losses += [list(row.values())[:-1] for row in update(learner, [rollout], 2, 0.5, call / CALLS)]
    yield
    arrays, moments = learner.training.arrays(), learner.training.state()["mean"]
    yield {
        "losses": _joined(losses[:-1] if devices.on_cpu(device) else losses[1:]),
        "gradients": _joined(moments.values()),
        "steps": _joined(arrays[name] - model.weights[name] for name in moments),
    }


def _unizero(words, tasks, device):
    small = "collect.games=1", "replay.capacity=64", "learning.batch=4", "learning.rate=1e-4"
    config = helpers.settings(*small, "learning.clip_rewards=false", *words.split())
    learner = unizero.Learner(config, tasks, device)
    helpers.shaken(learner.model), helpers.shaken(learner.target, 1)
    return config, learner


def unizero_update(words, tasks, device):
    (config, learner), rng = _unizero(words, tasks, device), np.random.default_rng(0)
    shards = [TaskShard(number, range(1), 0, learner, config) for number in range(len(tasks))]
    before, losses = learner.optimiser.parameters.clone(), []
    for call in range(CALLS + 2):  # Batches differ in their number of distinct observations.
        for shard in shards:
            shard.replay.add_segments(helpers.segments(shard.task, 2, 9, rng), call)
            shard.begin_round(call)
            finish(shard.add_gradient(4, 1 + call))
        losses.append(finish(learner.update(Group()))[0])
    yield
    yield _learnt(learner.optimiser, before, losses)


def unizero_search(words, task, device):
    (config, learner), rng = _unizero(words, [task], device), np.random.default_rng(0)
    history, outputs = History.empty(task, 3, config.model.context), []
    for call in range(CALLS):
        history.push(*helpers.random_steps(task, (3,), rng), np.arange(3) == call - 1 if call else True)
        planner = Planner(helpers.shaken(learner.model, call).views[0], config)
        outputs += planner._dynamics.start(planner.context(history), 4)
        for leaf in range(1, 4):
            outputs += planner._dynamics.step(leaf, rng.integers(leaf, size=3), task.random_actions(3, rng))
    yield
    yield {"outputs": np.arcsinh(_joined(outputs))}  # Values can be in the hundreds.


def sac_update(residual_width, has_picture, device):
    parts, rng = {"vector": Box(-1, 1, (5,))}, np.random.default_rng(0)
    parts |= {"picture": Box(0, 255, (4, 20, 20), np.uint8)} if has_picture else {}
    spaces = Spaces(Dict(parts), Box(-1, 1, (2,)), flatten=False)
    sizes = sac_architecture.Architecture(["dense", "grid"][: len(parts)], [16, 16], residual_width)
    model = sac_architecture.new_model(spaces, sizes, 0, alpha=0.1, standardises=True)
    constants = sac.Constants(1e-3, 0.99, 0.01, -2.0, 2)
    is_compiled = devices.on_cpu(device) and not has_picture
    learner = CompiledLearner(model, constants) if is_compiled else TorchLearner(model, constants, device)
    updates = 2 * CALLS  # Those with and without the policy have a graph each.
    now, later, noise = (rng.standard_normal((updates, *n), np.float32) for n in ((8, 5), (8, 5), (2, 2, 8)))
    pictures = [rng.integers(256, size=(updates, 8, 4, 20, 20), dtype=np.uint8)] * has_picture
    steps = np.tanh(later[..., :2]), now[..., 0] + 3, rng.random((updates, 8)) < 0.3
    metrics = learner.update(sac.Batches([now, *pictures], [later, *pictures], *steps), noise, 0)
    yield
    moments = {n: m for state in learner.state()["optimisers"].values() for n, m in state["mean"].items()}
    yield {
        "losses": np.array([metrics[name] for name in sorted(metrics)]),
        "gradients": _joined(moments[name] for name in model.weights),
        "steps": _joined(learner.arrays()[name] - first for name, first in model.weights.items()),
    }


def autoencoder_update(name, device):
    config = autoencoder.AutoencoderConfig(
        model=autoencoder.ModelSettings(name=name, width=0.125, points=4, background="zero"),
        learning=autoencoder.LearningSettings(batch=4, velocity_weight=0.1, noise=0),
    )
    network, rng = Autoencoder(config.model, {"width": 32, "height": 32}).to(device), np.random.default_rng(0)
    optimiser = FlatAdamW(network)
    images = rng.integers(256, size=(5, 4, 3, 4, 4), dtype=np.uint8).repeat(8, 3).repeat(8, 4)
    gradient, before, losses = Gradient(network, images, config, device), optimiser.parameters.clone(), []
    for _ in range(CALLS):
        found = gradient.add(rng.integers(5, size=(2, 1)), rng.integers(2, size=(2, 1)) + np.arange(3))
        losses.append([*found.values(), optimiser.step(1e-5)])
    yield
    yield _learnt(optimiser, before, losses)


ADDED = "model.task_embedding=add model.context=3"
TOKENS = "model.task_embedding=tokens model.positions=rotary model.image_encoder=vit"
CASES = {
    name: functools.partial(*call)
    for name, call in {
        "gomoku inference": (gomoku_inference, LINES),
        "gomoku inference on all points": (gomoku_inference, ALL_POINTS),
        "gomoku inference by convolutions": (gomoku_inference, CONVOLUTIONS),
        "gomoku update": (gomoku_update, LINES),
        "gomoku update on all points": (gomoku_update, ALL_POINTS),
        "gomoku update by convolutions": (gomoku_update, CONVOLUTIONS),
        "board game inference": (board_game_inference,),
        "board game update": (board_game_update,),
        "actor-critic inference": (actor_critic_inference, "screen", (4, 36, 36), "Discrete", "none"),
        "actor-critic inference with a memory": (actor_critic_inference, "dense", (4,), "nested", "gru"),
        "actor-critic update, dense": (actor_critic_update, "dense", (4,), "nested", "none", "vtrace"),
        "actor-critic update, capped": (actor_critic_update, "elf_rts", (4, 8, 8), "Box", "none", "capped"),
        "actor-critic update, atari": (
            actor_critic_update,
            "atari",
            (4, 36, 36),
            "Discrete",
            "none",
            "vtrace",
        ),
        "ppo update, atari": (actor_critic_update, "atari", (4, 36, 36), "Discrete", "none", "ppo"),
        "pqn update from screens": (actor_critic_update, "screen", (4, 36, 36), "Discrete", "none", "pqn"),
        "pqn update from boards": (actor_critic_update, "board", (6, 6, 6), "Discrete", "none", "pqn"),
        "ppo update with a memory": (actor_critic_update, "dense", (4,), "nested", "gru", "ppo"),
        "unizero update": (unizero_update, ADDED, [CHOOSING, STEERING]),
        "unizero update from images": (unizero_update, TOKENS, [LOOKING]),
        "unizero update from screens and keypoints": (
            unizero_update,
            "model.image_encoder=screen model.screen_keypoints=true",
            [helpers.WATCHING],
        ),
        "unizero update from screens": (unizero_update, "model.image_encoder=screen", [helpers.WATCHING]),
        "unizero update from keypoints": (unizero_update, "model.image_encoder=keypoints", [LOOKING]),
        "unizero update from a board": (unizero_update, "model.egocentric_radius=1", [BOARD]),
        "unizero search": (unizero_search, ADDED, STEERING),
        "unizero search from images": (unizero_search, "model.context=2", LOOKING),
        "sac update": (sac_update, 0, False),
        "sac update, residual": (sac_update, 8, False),
        "sac update from a picture": (sac_update, 8, True),
        "autoencoder update": (autoencoder_update, "basic"),
        "autoencoder update, dsae": (autoencoder_update, "dsae"),
    }.items()
}
