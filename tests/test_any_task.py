"""What every application does with any task: masks, units, its budget, and saying that it does not learn."""

import importlib
import operator
import pkgutil

import numpy as np
import onnxruntime
import pytest

import hpcrl
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import read_model
from tests import launch, tasks

SMALL = {
    "actor_critic": {"run.steps": 3000, "actor.games": 8, "actor.rollout": 8, "eval.episodes": 4},
    "ncnes": {"run.steps": 6000, "evolution.processes": 2, "test.episodes": 4},
    "unizero": {"run.steps": 1500, "collect.games": 8, "collect.epsilon_steps": 1000, "eval.episodes": 4},
    "robot": {"run.steps": 400, "sac.batch": 32, "sac.warm_up": 100, "sac.buffer": 1000},
}
DISCRETE = ["actor_critic", "ncnes", "unizero"]


def train(app, directory, task, settings):
    common = {"run.dir": directory, "run.threads": 1, "env.id": f"tests.tasks:{task}-v0"}
    return hpcrl.train(app, common | SMALL[app] | settings)


def last_agent(run):
    return hpcrl.load(max(run.glob("checkpoints/*.h5")))


def command(app, name):
    commands = importlib.import_module(f"hpcrl.{app}.app").APP.commands
    return pkgutil.resolve_name(next(command.run for command in commands if command.name == name))


@pytest.mark.parametrize(
    ("app", "source", "settings"),
    [
        ("actor_critic", "info", {}),
        ("actor_critic", "observation", {"learning.method": "vtrace", "actor.epsilon": 0.2}),
        ("ncnes", "method", {}),
        ("ncnes", "observation", {}),
        ("unizero", "info", {"search.method": "puct", "replay.reanalyze_share": 0.1}),
        (
            "unizero",
            "observation",
            {"search.method": "gumbel", "env.action_repeat": {"tests.tasks:Shop-v0": 2}},
        ),
    ],
)
def test_only_allowed_actions_are_taken(app, source, settings, tmp_path, capsys):
    """The environment raises at any other, in training, evaluation and play."""
    run = train(app, tmp_path / "run", "Shop", {"env.options": {"source": source}} | settings)
    command(app, "eval")([str(run)], {})
    agent, env, best = last_agent(run), tasks.Shop(source), 0
    for seed in range(30):
        agent.reset()
        observation, _ = env.reset(seed=seed)
        action = agent.act(observation) if source == "observation" else agent.act(observation, mask=env.mask)
        assert env.mask[action]
        best += action == np.flatnonzero(env.mask)[-1]
    assert "failed" not in capsys.readouterr().err
    assert best >= 22 or "env.action_repeat" in settings  # Chance is 15. A repeat makes other actions best.

    own_envs = [agent.make_env() for _ in range(2)]  # Their clocks are equal, and their masks are not.
    observations = [own.reset(seed=seed)[0] for seed, own in enumerate(own_envs)]
    for _ in range(4):
        observations = [
            own.step(agent.act(seen))[0] for own, seen in zip(own_envs, observations, strict=True)
        ]
    own_envs[0].reset(seed=0)  # The same clock as below, with another mask.
    if source != "observation":
        with pytest.raises(ValueError, match="trained with action masks"):
            agent.act(env.reset(seed=1)[0])

    command(app, "export")(str(run), str(tmp_path / "out.onnx"), {})
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    kinds = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}
    inputs = {one.name: np.ones([3, *one.shape[1:]], kinds[one.type]) for one in session.get_inputs()}
    free = session.run(None, inputs)[0]
    mask = np.random.default_rng(0).random(free.shape) < 0.5
    masked = session.run(None, inputs | {"action_mask": mask})[0]
    assert (masked[mask] == free[mask]).all() and (masked[~mask] < -1e30).all() and (free > -1e30).all()
    del inputs["action_mask"]
    with pytest.raises(ValueError, match="action_mask"):
        session.run(None, inputs)


@pytest.mark.parametrize("app", DISCRETE)
def test_a_model_needs_masks_that_begin_after_the_start(app, tmp_path):
    run = train(app, tmp_path, "Shop", {"env.options": {"source": "late"}, "run.steps": 200})
    for agent in (hpcrl.load(run), last_agent(run)):
        env = agent.make_env()
        env.step(agent.act(env.reset(seed=0)[0]))
        with pytest.raises(ValueError, match="trained with action masks"):
            agent.act(np.zeros(1))


def test_the_plain_loop_keeps_to_taxis_masks(tmp_path):
    """Its observations are integers, which reach NCNES as they are."""
    settings = {"env.id": "Taxi-v4", "run.updates": 1, "env.max_steps": 5, "evolution.samples": 2}
    agent = hpcrl.load(train("ncnes", tmp_path, "", settings))
    env = agent.make_env()
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        for _ in range(5):
            action = agent.act(observation)
            assert info["action_mask"][action]
            observation, _, _, _, info = env.step(action)


@pytest.mark.parametrize("app", ["robot", "unizero"])
def test_several_choices_are_sent_to_the_application_that_takes_them(app, tmp_path):
    with pytest.raises(ValueError, match="actor_critic"):
        train(app, tmp_path, "Dials", {})


@pytest.mark.parametrize("app", DISCRETE)
def test_without_its_masks_a_run_takes_a_forbidden_action(app, tmp_path):
    with pytest.raises(RuntimeError, match="is not allowed"):
        train(app, tmp_path, "Shop", {"env.masks": False})


@pytest.mark.parametrize(
    ("app", "settings", "control"),
    [
        ("actor_critic", {}, {"learning.normalise_returns": False}),
        ("actor_critic", {"learning.method": "vtrace"}, {"learning.reward_scale": 1}),
        ("robot", {}, {"algorithm.recipe": "reference"}),
        ("robot", {"algorithm.name": "ppo", "ppo.steps": 100}, {"algorithm.recipe": "reference"}),
        ("unizero", {"run.steps": 400}, {"learning.normalise_rewards": False}),
    ],
)
def test_the_units_do_not_change_what_is_learnt(app, settings, control, tmp_path):
    """A power of two changes no rounding. Other inputs would change first actions that are not random."""
    is_robot, begins_at_random = app == "robot", app == "unizero" or (app, settings) == ("robot", {})

    def weights(name, rewards, more):
        options = {"task": "Pendulum-v1" if is_robot else "CartPole-v1", "rewards": rewards}
        options["observations"] = 128 if begins_at_random and rewards > 1 else 1
        run = train(app, tmp_path / name, "Rescaled", {"env.options": options} | settings | more)
        found = read_model(max(run.glob("checkpoints/*.h5"))).model["weights"]
        learnt = [name for name in found if not name.endswith(("scale", "shift", "centre"))]
        return np.concatenate([found[name].ravel() for name in learnt])

    np.testing.assert_allclose(weights("large", 1024, {}), weights("plain", 1, {}), atol=1e-6)
    assert not np.allclose(weights("large control", 1024, control), weights("control", 1, control), atol=1e-3)


def test_the_actor_critic_goes_on_exploring_until_a_reward_comes(tmp_path):
    run = train("actor_critic", tmp_path, "Rescaled", {"env.options": {"task": "CartPole-v1", "rewards": 0}})
    assert [row["entropy"] for row in launch.metrics(run) if "entropy" in row][-1] > 0.9999 * np.log(2)


def test_exported_values_are_in_the_tasks_units(tmp_path):
    values = []
    for rewards in (1, 1024):
        options = {"env.options": {"task": "CartPole-v1", "rewards": rewards}}
        run = train("actor_critic", tmp_path / str(rewards), "Rescaled", options)
        command("actor_critic", "export")(str(run), str(run / "out.onnx"), {})
        inputs = {"observations": np.zeros((1, 4), np.float32)}
        values.append(onnxruntime.InferenceSession(run / "out.onnx").run(["values"], inputs)[0].item())
    # A policy that never fails is worth 200, and the network's own output is near 1.
    assert 20 < values[0] < 400 and values[1] == pytest.approx(1024 * values[0], rel=1e-4)


def test_unizeros_latent_loss_leaves_random_cues_apart(tmp_path):
    """Through the skip connection, it would pull them to within 0.2 of each other."""
    agent = last_agent(train("unizero", tmp_path, "Cue", {"run.steps": 4000, "collect.games": 32}))
    latents = agent.policy._encode(np.eye(2, dtype=np.float32)[:, None])
    assert np.linalg.norm(latents[0] - latents[1]) > 1
    assert [agent.act(cue) for cue in np.eye(2)] == [0, 1]


@pytest.mark.parametrize(
    ("app", "settings"),
    [
        ("actor_critic", {"actor.games": 32, "actor.rollout": 32}),
        ("ncnes", {"evolution.deviation_rate": 0}),
        ("unizero", {"collect.games": 64, "learning.updates_per_step": 0.001, "collect.final_epsilon": 1}),
        ("robot", {"algorithm.name": "ppo", "ppo.epochs": 2, "env.options": {"continuous": True}}),
    ],
)
def test_a_run_that_does_not_learn_says_so(app, settings, tmp_path, capsys):
    train(app, tmp_path / "still", "Cue", settings | {"run.steps": 11_000, "learning.rate": 0})
    assert "Cue-v0 is not learning" in capsys.readouterr().err
    if app != "unizero":
        train(app, tmp_path / "learning", "Cue", settings | {"run.steps": 11_000})
        assert "is not learning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("app", "settings"),
    [
        (
            "actor_critic",
            {"eval.episodes": 300, "eval.every_seconds": 0.01, "actor.games": 100, "actor.rollout": 1}
            | {"learning.epochs": 1, "learning.minibatches": 1},
        ),
        ("ncnes", {"test.episodes": 100, "test.every": 1}),
    ],
)
def test_evaluation_keeps_to_its_share(app, settings, tmp_path):
    """Left alone, it would play more steps than training does."""
    rows = launch.metrics(train(app, tmp_path, "Cue", settings | {"run.steps": 60_000}))
    if app == "ncnes":
        played = max(row.get("test_frames", 0) for row in rows)
    else:
        played = 3000 * sum("eval/score" in row for row in rows)
    assert 15_000 < played <= 20_000 + 0.15 * 60_000 + 7000  # With the one that crosses it, and the last.


@pytest.mark.parametrize(
    ("app", "given", "expected"),
    [
        ("robot", {}, {"run.steps": 50_000}),
        ("robot", {"env.id": "HalfCheetah-v5"}, {"run.steps": 500_000, "sac.warm_up": 10_000}),
        ("robot", {"sac.updates_per_step": 1}, {"sac.final_updates_per_step": None}),
        ("ncnes", {"run.minutes": 5}, {"run.steps": None}),
        ("ncnes", {"run.minutes": 5, "run.steps": 7}, {"run.steps": 7}),
        ("unizero", {}, {"run.steps": 200_000, "model.width": 32}),
        ("ncnes", {"env.id": "Acrobot-v1"}, {"policy.hidden": (16,)}),
        ("ncnes", {"env.id": "Hopper-v5"}, {"policy.hidden": ()}),
        ("actor_critic", {"learning.method": "vtrace"}, {"model.value_trunk": False}),
        ("unizero", {"env.id": "LunarLander-v3"}, {"model.width": 64}),
        (
            "actor_critic",
            {"learning.method": "vtrace", "actor.rollout": 3},
            {"actor.rollout": 3, "learning.rate": 2e-3},
        ),
    ],
)
def test_defaults_follow_the_task_and_what_was_given(app, given, expected):
    config = resolve.new_config(importlib.import_module(f"hpcrl.{app}.app").APP, given)
    assert {key: operator.attrgetter(key)(config) for key in expected} == expected


@pytest.mark.parametrize("app", SMALL)
def test_a_part_without_a_fixed_size_must_be_named_to_be_left_out(app, tmp_path, capsys):
    settings = {"env.options.continuous": app == "robot", "run.steps": 20}
    with pytest.raises(ValueError, match=r"env.drop=\[story\]"):
        train(app, tmp_path, "Story", settings)
    command(app, "eval")([str(train(app, tmp_path, "Story", settings | {"env.drop": ["story"]}))], {})
    assert "Story-v0 without story" in capsys.readouterr().out
