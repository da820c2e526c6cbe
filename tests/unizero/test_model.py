import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from torch import distributions

from hpcrl.unizero.cpu.dynamics import CachedDynamics
from hpcrl.unizero.export import as_onnx
from hpcrl.unizero.learning.losses import sampled_policy_loss
from hpcrl.unizero.networks.model import gaussian
from hpcrl.unizero.networks.scalars import Bins, squash
from hpcrl.unizero.networks.transformer import Block, Dropout, Experts
from hpcrl.unizero.search.device_dynamics import DeviceDynamics
from hpcrl.unizero.search.dynamics import RecomputedDynamics
from hpcrl.unizero.search.history import History
from hpcrl.unizero.search.mcts import Context
from hpcrl.unizero.search.planner import Planner
from tests.unizero.helpers import (
    CHOOSING,
    LOOKING,
    STEERING,
    WATCHING,
    random_model,
    random_steps,
    settings,
    shaken,
)

PLAIN = [
    "model.positions=learned model.token_shift=true",
    "model.positions=rotary model.shared_heads=true model.predict_change=false",
]
OPTIONS = [
    "model.task_embedding=add model.experts=3",
    "model.task_embedding=channels model.task_channels=8 model.token_shift=true model.image_encoder=vit",
    "model.task_embedding=tokens model.positions=rotary",
]


def test_ten_is_split_between_bins_2_and_3():
    shares = Bins(101, 50).two_hot(torch.tensor(10.0))
    assert float(squash(torch.tensor(10.0))) == pytest.approx(2.32662, abs=1e-5)
    assert_allclose(shares, np.eye(101)[52] * 0.67338 + np.eye(101)[53] * 0.32662, atol=1e-5)


@pytest.mark.parametrize("bins", [101, 40])
def test_bins_give_a_number_back_within_their_range(bins):
    coder, numbers = Bins(bins, 50), torch.tensor([-1e6, -2000, -3.3, 0, 0.01, 100, 1e6])
    decoded = coder.decode(coder.two_hot(numbers).log())
    assert_allclose(decoded[1:-1], numbers[1:-1], rtol=1e-4, atol=1e-4)
    assert_allclose(decoded[[0, -1]], [-2364, 2364], atol=1)


@pytest.mark.parametrize("words", PLAIN + OPTIONS)
def test_no_token_sees_its_future_and_each_sees_its_past(words):
    config = settings("model.window=4", *words.split())
    view = random_model(config).views[1]
    latents = torch.randn(2, 4, config.model.latent_width, requires_grad=True)
    actions = torch.rand(2, 4, 2, requires_grad=True)
    outputs = torch.stack(view.read(latents, actions), 2).flatten(1, 2)
    for token in range(8):
        pulls = torch.autograd.grad(outputs[0, token, 0], (latents, actions), retain_graph=True)
        seen = torch.stack([pull.abs().sum(-1) for pull in pulls], 2).flatten(1) > 0
        assert seen.tolist() == [[other <= token for other in range(8)], [False] * 8]


def test_a_block_equals_torchs_own_layer():
    ours = shaken(Block(16, 2))
    theirs = torch.nn.TransformerEncoderLayer(16, 2, 64, 0, "gelu", batch_first=True, norm_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.project.weight, ours.project.bias
    theirs.self_attn.out_proj, theirs.norm1, theirs.norm2 = ours.mix, ours.attention_norm, ours.feed_norm
    theirs.linear1, _, theirs.linear2 = ours.feed
    x, mask = torch.randn(3, 6, 16), torch.nn.Transformer.generate_square_subsequent_mask(6)
    torch.testing.assert_close(ours(x, mask), theirs(x, mask), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours(x), theirs(x), atol=1e-4, rtol=1e-4)


def test_rotary_attention_depends_on_distances_alone():
    backbone = random_model(settings("model.positions=rotary")).backbone
    x, mask, block = torch.randn(2, 3, 16), backbone.mask[:3, :3], backbone.blocks[0]
    early, late = (block(x, mask, backbone.rotations[:, first : first + 3]) for first in (0, 3))
    torch.testing.assert_close(early, late, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(early, block(x, mask), atol=1e-3)


def test_the_gate_of_the_experts_learns():
    experts = Experts(16, 4)
    experts(torch.randn(5, 6, 16)).square().sum().backward()
    assert experts.gate.weight.grad.abs().min() > 0


def test_dropout_drops_its_share_and_keeps_the_mean():
    kept = Dropout(0.1, 0, 400, slice(None))(torch.ones(400, 250))
    assert float((kept == 0).float().mean()) == pytest.approx(0.1, abs=0.005)
    assert float(kept.mean()) == pytest.approx(1, abs=0.005)


def from_scratch(view, latents, actions):
    """Return the transformer's outputs at the last latent and the last action of a whole path."""
    size = view.settings.context
    windows = (torch.tensor(np.array(steps[-size:]))[None] for steps in (latents, actions))
    return [output[0, -1] for output in view.read(*windows)]


@pytest.mark.parametrize("task", [0, 1])
@pytest.mark.parametrize(
    ("kind", "words"),
    [
        *((CachedDynamics, f"{words} model.context={size}") for words in PLAIN for size in (1, 3)),
        *((RecomputedDynamics, f"{words} model.context=3") for words in PLAIN[:1] + OPTIONS),
        *((DeviceDynamics, f"{words} model.context=3") for words in PLAIN + OPTIONS),
        (DeviceDynamics, "model.context=1"),
    ],
)
def test_inference_in_a_tree_equals_reading_each_path_anew(kind, words, task):
    """The oracle keeps each node's whole path in lists. Two roots have equal latents and different pasts."""
    config, rng = settings("model.window=3", *words.split()), np.random.default_rng(0)
    view, size = random_model(config).views[task], config.model.context
    latents = rng.normal(size=(3, size, config.model.latent_width)).astype(np.float32)
    latents[1, 0] = latents[0, -1]
    _, actions = random_steps(view.task, (3, size), rng)
    lengths = np.minimum([3, 1, 2], size)
    paths = [[(list(latents[root, :n]), list(actions[root, : n - 1]))] for root, n in enumerate(lengths)]
    dynamics = kind(view)

    def check_newest_node(root, policy, value):
        seen, taken = paths[root][-1]
        at_latent, _ = from_scratch(view, seen, [*taken, actions[0, 0]])
        assert_allclose(policy, view.policy(at_latent), atol=2e-4)
        assert_allclose(value, view.bins.decode(view.value(at_latent)), atol=2e-3, rtol=1e-3)

    for root, answers in enumerate(zip(*dynamics.start(Context(latents, actions, lengths), 8), strict=True)):
        check_newest_node(root, *answers)
    for leaf in range(1, 8):
        parents, chosen = rng.integers(max(0, leaf - 2), leaf, 3), view.task.random_actions(3, rng)
        for root, answers in enumerate(zip(*dynamics.step(leaf, parents, chosen), strict=True)):
            seen, taken = paths[root][parents[root]]
            _, at_action = from_scratch(view, seen, [*taken, chosen[root]])
            assert_allclose(answers[0], view.bins.decode(view.reward(at_action)), atol=2e-3, rtol=1e-3)
            assert_allclose(answers[1], view.continuation(at_action).sigmoid()[0], atol=1e-5)
            latent = view.next_latent(at_action, torch.tensor(seen[-1])).numpy()
            paths[root].append(([*seen, latent], [*taken, chosen[root]]))
            check_newest_node(root, *answers[2:])


def test_acting_sees_the_episodes_last_steps_through_the_newest_weights():
    config, rng = settings("model.context=3"), np.random.default_rng(0)
    model = random_model(config)
    view, history = model.views[0], History.empty(CHOOSING, 2, 3)
    observations, actions = random_steps(CHOOSING, (2, 7), rng)
    for step in range(7):
        if step in (0, 5):
            planner = Planner(shaken(model, step).views[0], config)
        history.push(observations[:, step], actions[:, step], np.array([step == 0, step in (0, 4)]))
        context = planner.context(history)
        for row, began in enumerate([0, 4 * (step >= 4)]):
            first, length = max(began, step - 2), context.lengths[row]
            expected = view.encoder(torch.tensor(observations[row, first : step + 1]))
            assert_allclose(context.latents[row, :length], expected, atol=1e-5)
            assert_allclose(context.actions[row, : length - 1], actions[row, first + 1 : step + 1])


def test_the_sampled_policys_loss_is_a_squashed_gaussians_log_density():
    policies, sampled_actions = torch.randn(5, 4), torch.rand(5, 7, 2) * 1.9 - 0.95
    searched, normal = torch.rand(5, 7).softmax(-1), distributions.Normal(*gaussian(policies[:, None]))
    squashed = distributions.TransformedDistribution(normal, [distributions.TanhTransform()])
    loss, entropy = sampled_policy_loss(policies, sampled_actions, searched)
    torch.testing.assert_close(loss, -(searched * squashed.log_prob(sampled_actions).sum(-1)).sum(-1))
    torch.testing.assert_close(entropy, normal.entropy().sum((1, 2)))


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (CHOOSING, OPTIONS[0]),
        (LOOKING, OPTIONS[1]),
        (STEERING, OPTIONS[2]),
        (LOOKING, PLAIN[1]),
        (WATCHING, "model.image_encoder=screen"),
        (WATCHING, "model.image_encoder=screen model.screen_keypoints=true"),
    ],
)
def test_the_export_equals_the_model(task, words):
    view = random_model(settings(*words.split()), [task]).views[0]
    observations, actions = random_steps(task, (5, view.settings.window), np.random.default_rng(0))
    session = onnxruntime.InferenceSession(as_onnx(view))
    fed = {
        "observations": observations,
        "actions": actions[..., 0].astype(np.int64) if task.choices else actions,
    }
    policy, *_, values, rewards, continuations, latents, next_latents = session.run(None, fed)

    with torch.no_grad():
        own = view.encode(torch.tensor(observations))
    at_latents, at_actions = view.read(own, torch.tensor(actions))
    for found, expected in [
        (policy, view.policy(at_latents) if task.choices else gaussian(view.policy(at_latents))[0]),
        (values, view.bins.decode(view.value(at_latents))),
        (rewards, view.bins.decode(view.reward(at_actions))),
        (continuations, view.continuation(at_actions).sigmoid()[..., 0]),
        (latents, own),
        (next_latents, view.next_latent(at_actions, own)),
    ]:
        assert_allclose(found, expected, atol=2e-3, rtol=2e-3)
