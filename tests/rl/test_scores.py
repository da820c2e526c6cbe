"""What an evaluation reports: repeated episodes count once, and intervals keep to a task's bounds."""

import json
import shutil

import gymnasium
import numpy as np
import pytest

import hpcrl
from hpcrl.envs.batch import EnvList
from hpcrl.envs.spaces import Spaces
from hpcrl.rl import episodes as playing
from hpcrl.rl.episodes import Episode, run_episodes
from hpcrl.rl.evaluation.scores import summarise
from hpcrl.rl.policy import FunctionPolicy
from hpcrl.rl.settings import FREE_EVAL_STEPS
from hpcrl.runtime import catalogue
from hpcrl.runtime.application import import_code
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import cli
from tests import format1, launch


class Corridor(gymnasium.Env):
    """It starts at one of `starts` places, and pays `wage` a step until its time limit."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (1,))

    def __init__(self, starts=10**6, wage=1.0, steps=5, info=None, choices=2):
        self.action_space = gymnasium.spaces.Discrete(choices)
        self.starts, self.wage, self.steps, self.info = starts, wage, steps, info or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = np.float32([self.np_random.integers(self.starts)]), self.steps
        return self.place, self.info

    def step(self, action):
        self.left -= 1
        return self.place, self.wage, False, not self.left, self.info


gymnasium.register("Corridor-v0", Corridor, disable_env_checker=True)


def played(count=30, **options):
    envs = EnvList("Corridor", lambda: Corridor(**options), 4, Spaces.of(Corridor()))
    policy = FunctionPolicy(lambda observations: np.zeros(len(observations), np.int64))
    return finish(run_episodes(policy, envs, range(count), 1000))


def evaluated(app, runs, given, capsys):
    command = next(command for command in catalogue.find(app).commands if command.name == "eval")
    import_code(command.run)(list(map(str, runs)), {"run.threads": 1, **given})
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_repeats_of_one_episode_give_no_interval():
    summary = summarise(played(starts=1))
    assert [summary[name] for name in ("score", "low", "high", "distinct_episodes")] == [5, None, None, 1]


def test_equal_returns_from_other_starts_are_no_repeats():
    few, many = (summarise(played(starts=starts)) for starts in (3, 10**6))
    assert (few["distinct_episodes"], many["distinct_episodes"]) == (3, 30)
    assert many["bounds"] == [0, 5] and 0 < few["low"] < many["low"] < many["high"] == 5


def test_an_interval_keeps_to_the_sign_of_the_rewards():
    episodes = [Episode(total, 9, reward_range=(0, 1)) for total in (0, 1, 3, 400)]
    assert summarise(episodes)["low"] == 0
    assert summarise([episode._replace(reward_range=(-1, 1)) for episode in episodes])["low"] < 0


def test_an_outcome_in_info_leaves_the_score_a_return():
    summary = summarise(played(wage=3.0, info={"outcome": 1}), "Corridor-v0")
    assert (summary["score"], summary["win_rate"]) == (15, 1)


@pytest.mark.parametrize(("wage", "steps"), [(0.0, 7), (1.0, 20)])
def test_an_atari_game_is_cut_when_it_has_long_had_no_reward(wage, steps, monkeypatch):
    monkeypatch.setattr(playing, "STUCK_ATARI_STEPS", 7)
    (episode,) = played(1, wage=wage, steps=20, info={"episode_frame_number": 0})
    assert (episode.steps, episode.cut_short) == (steps, steps < 20)
    assert played(1, wage=wage, steps=20)[0].steps == 20


@pytest.mark.parametrize("app", ["actor_critic", "ncnes", "robot", "unizero"])
def test_eval_plays_enough_episodes_and_counts_a_copy_once(app, tmp_path, capsys):
    run = format1.RUNS / app
    copy = shutil.copy(run / "best.h5", tmp_path)
    brief = {"env.max_steps" if app == "ncnes" else "eval.max_steps": 3}
    summary = evaluated(app, [run, copy], brief, capsys)
    assert (summary["seeds"], summary["low"], summary["high"]) == (1, None, None)
    assert summary["runs"][0]["episodes"] >= 30


def test_eval_takes_no_mean_over_different_tasks(tmp_path, capsys):
    for wage in 1, 2:
        settings = {"env.id": "Corridor-v0", "env.options.wage": wage, "run.dir": tmp_path / str(wage)}
        hpcrl.train("ncnes", settings | {"run.steps": 10, "test.episodes": 2})
    runs = tmp_path / "1", tmp_path / "2"
    with pytest.raises(UsageError, match="different tasks"):
        evaluated("ncnes", runs, {}, capsys)
    assert evaluated("ncnes", runs, {"env.options.wage": 3}, capsys)["score"] == 15
    with pytest.raises(UsageError, match=r"trained with the actions .*Check env\.options"):
        evaluated("ncnes", runs[:1], {"env.options.choices": 3}, capsys)


@pytest.mark.parametrize(("key", "value"), [("eval.max_steps", 7), ("env.masks", False)])
def test_eval_takes_no_mean_over_different_rules(key, value, tmp_path, capsys):
    runs = tmp_path / "usual", tmp_path / "other"
    for run, own in zip(runs, ({}, {key: value}), strict=True):
        hpcrl.train("actor_critic", {"env.id": "Taxi-v4", "run.dir": run, "run.steps": 1} | own)
    with pytest.raises(UsageError, match="different tasks"):
        evaluated("actor_critic", runs, {}, capsys)


def test_eval_refuses_a_run_of_another_application():
    with pytest.raises(UsageError, match="belongs to unizero, not to ncnes"):
        cli.dispatch(catalogue.find("ncnes"), ["eval", str(format1.RUNS / "unizero"), "test.episodes=3"])


def test_a_long_evaluation_waits_for_its_share_and_the_last_weights_are_scored(tmp_path):
    """One evaluation takes more steps than the whole run may spend on them, so only the closing one ends."""
    settings = {"env.id": "Corridor-v0", "env.options.steps": FREE_EVAL_STEPS // 30, "run.dir": tmp_path}
    settings |= {"eval.episodes": 32, "eval.every_seconds": 1e-3, "eval.share": 0.01, "run.threads": 1}
    settings |= {"actor.games": 8, "actor.rollout": 512, "learning.epochs": 1, "run.steps": 40_000}
    rows = launch.metrics(hpcrl.train("actor_critic", settings))
    assert [row["eval/steps"] for row in rows if "eval/score" in row] == [rows[-1]["steps"]]


def test_unizero_scores_one_task_by_its_return_and_never_by_its_own_range(capsys):
    from hpcrl.unizero.scores import ScoreHistory, score

    summary = evaluated("unizero", [format1.RUNS / "unizero"], {"eval.task": "CartPole-v1"}, capsys)
    assert summary["score"] == summary["tasks"]["CartPole-v1"]["mean_return"] >= 8
    assert score({"a": 1, "b": 1}, {}) < score({"a": 90, "b": 90}, {})
    assert score({"a": 5, "b": 30}, {"a": (0, 10), "b": (0, 100)}) == pytest.approx(0.4)

    history = ScoreHistory({})
    assert history.record({"a": 1, "b": 9})
    assert not history.record({"a": 2})  # Another model's return for b would make it the best.
