import csv

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import flatten

import hpcrl
from hpcrl.envs.masks import as_masks
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.episodes import episode_seed
from hpcrl.ncnes.export import export
from hpcrl.ncnes.learning import nes
from hpcrl.nn.onnx_graph import cpu_session
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.benchmarks.ncnes_task import episode_scores
from tests.ncnes.runs import last_states, launch_training, train

SHORT = "env.max_steps=100", "run.updates=12", "test.episodes=5"
ZERO_RATES = "evolution.mean_rate=0", "evolution.deviation_rate=0"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ncnes")
    train(directory, *SHORT)
    return directory


def plain_scores(model, seeds):
    return episode_scores(gymnasium.make("CartPole-v1", max_episode_steps=100), hpcrl.load(model).act, seeds)


def test_a_mean_learns_to_balance_and_a_control_does_not(trained, tmp_path):
    train(tmp_path, *SHORT, *ZERO_RATES)
    learned, control = (
        np.mean(plain_scores(launch.checkpoints(d)[-1], range(20))) for d in (trained, tmp_path)
    )
    assert learned >= 90 and control < 60


def test_diversity_sets_the_processes_further_apart(tmp_path):
    distances = []
    for weight in (0, 0.01):
        settings = "env.max_steps=15", "evolution.samples=6", "run.updates=30", "test.episodes=1"
        train(tmp_path / str(weight), *settings, f"evolution.diversity={weight}")
        population = last_states(tmp_path / str(weight))[1]["population"]
        distances.append(nes.total_distance(population["mean"], population["deviation"]))
    assert distances[1] > 1.1 * distances[0]


def test_the_curve_has_a_row_for_each_test_and_the_best_never_falls(trained):
    rows = list(csv.DictReader((trained / "curve.csv").read_text().splitlines()))
    assert [row["generation"] for row in rows] == ["0", "3", "6", "9", "12"]
    best = [float(row["best_score"]) for row in rows]
    assert best == sorted(best) and best[0] < best[-1]
    assert all(float(row["mean_score"]) <= float(row["best_score"]) for row in rows)
    last = launch.metrics(trained)[-1]
    assert (int(rows[-1]["steps"]), float(rows[-1]["test_mean"])) == (last["steps"], last["final_score"])


def test_eval_reports_what_the_agent_scores_in_a_plain_loop(trained):
    result = launch.run("hpcrl.ncnes", "eval", trained, "eval.episodes=5", "env.max_steps=500", ranks=2)
    seeds = [episode_seed(0, "eval", number) for number in range(5)]
    scores = episode_scores(gymnasium.make("CartPole-v1"), hpcrl.load(trained).act, seeds)
    summary = launch.last_json(result)
    assert [summary[key] for key in ("mean", "min", "max")] == [np.mean(scores), min(scores), max(scores)]


def test_the_export_chooses_the_agents_actions(trained, tmp_path):
    export(str(trained), str(tmp_path / "policy.onnx"), {})
    observations = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    (scores,) = cpu_session((tmp_path / "policy.onnx").read_bytes(), 1).run(
        None, {"observation": observations}
    )
    actions = list(map(hpcrl.load(trained).act, observations))
    assert scores.argmax(axis=1).tolist() == actions and set(actions) == {0, 1}


def test_every_kind_of_action_keeps_to_its_masks_in_training_and_in_the_export(tmp_path):
    """The environment raises at a forbidden action."""
    run = train(tmp_path / "run", "env.id=tests.ncnes.tasks:Guarded-v0", "env.max_steps=5", "run.updates=1")
    export(str(run), str(tmp_path / "policy.onnx"), {})
    agent, session = hpcrl.load(run), cpu_session((tmp_path / "policy.onnx").read_bytes(), 1)
    env, spaces, changed = agent.make_env(), agent.spaces, 0
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        masks = as_masks([info["action_mask"]], spaces.layout, "the test")
        inputs = {"observation": spaces.encode([observation])}
        (masked,), (free,) = (
            spaces.decode(session.run(None, inputs | {"action_mask": allowed})[0])
            for allowed in (masks, np.ones_like(masks))
        )
        action = agent.act(observation)
        env.step(action)
        np.testing.assert_allclose(*(flatten(spaces.action, one) for one in (masked, action)), atol=1e-5)
        changed += (masked["switches"] != free["switches"]).any()
    assert changed > 5


def test_the_agent_refuses_another_task_and_a_wrong_observation(trained):
    with pytest.raises(UsageError, match="plays CartPole-v1 only"):
        hpcrl.load(trained, task="Acrobot-v1")
    with pytest.raises(UsageError, match=r"where \(4,\) is expected"):
        hpcrl.load(trained).act(np.zeros(6))


def test_a_run_starts_from_saved_weights_that_fit(trained, tmp_path):
    settings = f"run.init_from={trained}", "env.max_steps=10", "run.updates=1", *ZERO_RATES
    for other, reason in (
        ("policy.hidden=[]", "holds a 4-16-2 network"),
        ("env.id=Acrobot-v1", r"\[4\].*\[6\]"),
    ):
        with pytest.raises(UsageError, match=reason):
            train(tmp_path / "run", *settings, other)
    assert not (tmp_path / "run").exists()
    train(tmp_path / "run", *settings)
    means = last_states(tmp_path / "run")[1]["population"]["mean"]
    np.testing.assert_array_equal(means, [read_model(trained).model["weights"]["vector"]] * 3)


def test_the_best_model_is_tested_again_when_episodes_get_shorter(tmp_path):
    train(tmp_path, "tests/ncnes/tiny.yaml")
    assert last_states(tmp_path)[0]["selection"]["best_score"] > 5
    train(tmp_path, "env.max_steps=5", "run.steps=4000")
    selection = last_states(tmp_path)[0]["selection"]
    assert selection["best_score"] == selection["training_record"] == 5


def test_a_budget_of_minutes_ends_a_run_with_the_reference_update(tmp_path, capsys):
    settings = (
        "configs/ncnes/reference.yaml",
        "run.steps=null",
        "run.minutes=0.005",
        "evolution.diversity=0.1",
    )
    train(tmp_path, *settings)
    said = capsys.readouterr().err
    assert "Finished" in said and "warning: evolution.diversity" in said
    assert np.abs(read_model(tmp_path).model["weights"]["vector"]).max() > 5


@pytest.mark.parametrize(
    ("task", "ranks", "message"),
    [
        (
            "Unscorable",
            1,
            "Unscorable-v0 gave a reward that is not finite (nan) in the episode that began with reset(seed=",
        ),
        ("Raising", 2, "Raising-v0 raised ZeroDivisionError: the pole is too short"),
    ],
)
def test_a_broken_environment_gives_one_clear_error(tmp_path, task, ranks, message):
    result = launch_training(tmp_path, f"env.id=tests.ncnes.tasks:{task}-v0", ranks=ranks, expect=1)
    (error,) = [line for line in result.stderr.splitlines() if line.startswith("error:")]
    assert message in error and "(evaluator)" in error


@pytest.mark.parametrize("path", sorted(launch.ROOT.glob("configs/ncnes/*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_are_valid_and_change_something(path):
    assert resolve.build(NcnesConfig, resolve.given_values(NcnesConfig, [str(path)])) != NcnesConfig()
