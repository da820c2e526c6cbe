"""examples/cross_entropy.py, the sixth application, and through it what `hpcrl.rl` gives any application."""

import gymnasium
import pytest

import hpcrl
from examples import cross_entropy
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch

EXAMPLE = cross_entropy.__name__


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run that selects, and a control that keeps its whole population."""
    folder = tmp_path_factory.mktemp("example")
    for name, elites in (("selection", 8), ("control", 32)):
        settings = f"elites={elites}", "run.updates=6", "eval.every_steps=2000"
        launch.call(EXAMPLE, f"run.dir={folder / name}", *settings)
    return folder / "selection", folder / "control"


def mean_return(run):
    agent, env, steps = hpcrl.load(run), gymnasium.make("CartPole-v1"), 0
    for seed in range(5):
        observation, _ = env.reset(seed=seed)
        over = False
        while not over:
            observation, _, terminated, truncated, _ = env.step(agent.act(observation))
            steps += 1
            over = terminated or truncated
    return steps / 5


def test_it_learns_cartpole_by_selection(runs):
    """The control is judged by its population, since one linear policy can balance the pole by luck."""
    selection, control = (status(run)["metrics"]["episode_return"] for run in runs)
    assert selection > 250 > 2 * control
    assert mean_return(runs[0]) > 400


def test_it_has_a_curve_by_steps_and_keeps_the_top_of_it(runs):
    rows = [row for row in launch.metrics(runs[0]) if "eval/score" in row]
    assert len(rows) >= 4 and rows[-1]["eval/steps"] == status(runs[0])["steps"]
    top, best = max(rows, key=lambda row: row["eval/score"]), read_model(runs[0]).model
    assert (best["score"], best["steps"]) == (top["eval/score"], top["eval/steps"])


def test_eval_of_several_runs_gives_each_and_their_mean(runs):
    result = launch.last_json(launch.run(EXAMPLE, "eval", *runs, "eval.episodes=5", ranks=2))
    alone = launch.last_json(launch.call(EXAMPLE, "eval", runs[1], "eval.episodes=5"))
    assert result["runs"][1] == {"run": str(runs[1])} | alone
    scores = [run["score"] for run in result["runs"]]
    assert (result["score"], result["episodes"], result["seeds"]) == (sum(scores) / 2, 10, 2)
    assert 0 <= result["low"] < result["score"] <= result["high"] <= 500


def test_it_takes_options_and_resumes_on_other_ranks(tmp_path):
    settings = f"run.dir={tmp_path}", "env.options={max_episode_steps: 5}"
    launch.run(EXAMPLE, *settings, "run.updates=1", ranks=3)
    assert "1 updates" in launch.call(EXAMPLE, *settings, "run.updates=2").stderr
    after = status(tmp_path)
    assert (after["attempts"], after["updates"], after["metrics"]["eval/score"]) == (2, 2, 5)
