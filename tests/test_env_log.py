"""`env.log`, on environments whose `info` has means that are known in closed form."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import hpcrl
from hpcrl.envs.batch import EnvList, VectorEnvs
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.episodes import run_episodes
from hpcrl.rl.evaluation.commands import evaluate_agents
from hpcrl.rl.evaluation.scores import summarise
from hpcrl.rl.info import InfoLog
from hpcrl.rl.policy import FunctionPolicy
from hpcrl.rl.rollouts import EnvRunner
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError
from tests import launch

GAUGES = f"{__name__}:Gauges-v0"
KEYS = ["clock", "last", "odd", "long"]
METHODS = {
    "actor_critic": {"actor.games": 2, "actor.rollout": 8, "eval.episodes": 2},
    "ncnes": {"evolution.samples": 2, "test.episodes": 2},
    "unizero": {"model.width": 8, "model.layers": 1, "search.simulations": 2, "learning.batch": 2}
    | {"learning.updates_per_round": 1, "collect.games": 4, "collect.steps": 7, "eval.episodes": 2},
    "robot sac": {"sac.batch": 4, "sac.warm_up": 50, "sac.buffer": 100, "sac.hidden": [4]},
    "robot ppo": {"algorithm.name": "ppo", "eval.episodes": 2},
}


class Gauges(gymnasium.Env):
    """Episodes last `length` steps, or else 2 to 5. A reset's `info` would spoil every mean."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, length=None, continuous=False, extra=None):
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,)) if continuous else gymnasium.spaces.Discrete(2)
        self._fixed, self._extra = length, extra

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._clock, self._length = 0, self._fixed or int(self.np_random.integers(2, 6))
        return np.zeros(1, np.float32), dict.fromkeys(KEYS, 1000.0)

    def step(self, action):
        self._clock += 1
        is_last = self._clock == self._length
        info = {"clock": np.float32(self._clock), "odd": 1.0 if self._clock % 2 else np.nan}
        if is_last:
            info["last"] = float(self._length)
        if self._clock > 3:
            info["long"] = True
        if self._extra is not None:
            info["extra"] = self._extra
        return np.zeros(1, np.float32), 1.0, is_last, False, info


gymnasium.register("Gauges-v0", Gauges, max_episode_steps=10, disable_env_checker=True)


def means_of(length):
    return {"clock": (length + 1) / 2, "last": length, "odd": 1} | ({"long": 1} if length > 3 else {})


def env_list(count=3, **options):
    return EnvList("Gauges", lambda: Gauges(**options), count, Spaces.of(Gauges()))


def vector_envs():
    return VectorEnvs("Gauges", SyncVectorEnv([Gauges] * 3))


def play(envs, keys, episodes, max_steps=10):
    policy = FunctionPolicy(lambda observations: np.zeros(len(observations), np.int64))
    return finish(run_episodes(policy, envs, range(episodes), max_steps, log=InfoLog("Gauges", keys)))


def train(method, directory, settings):
    options = {"length": 3, "continuous": method.startswith("robot")}
    common = {"run.dir": directory, "run.steps": 100, "run.threads": 1, "env.id": GAUGES}
    return hpcrl.train(method.split()[0], common | {"env.options": options} | METHODS[method] | settings)


def evaluate(run, capsys, given):
    evaluate_agents([str(run)], {"eval.episodes": 3} | given)
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@pytest.mark.parametrize("make_envs", [env_list, vector_envs])
def test_training_episodes_have_their_own_means_across_autoresets(make_envs):
    runner = EnvRunner(make_envs(), range(3), InfoLog("Gauges", KEYS))
    episodes = [episode for _ in range(40) for episode in runner.step(np.zeros(3, np.int64)).episodes]
    assert {episode.steps for episode in episodes} == {2, 3, 4, 5}
    assert [episode.info for episode in episodes] == [means_of(episode.steps) for episode in episodes]


@pytest.mark.parametrize("make_envs", [env_list, vector_envs])
def test_a_summary_weighs_episodes_alike_and_leaves_out_those_without_the_key(make_envs):
    episodes = play(make_envs(), [*KEYS, "absent"], 20)
    length = np.mean([episode.steps for episode in episodes])
    assert [episode.info for episode in episodes] == [means_of(episode.steps) for episode in episodes]
    summary = summarise(episodes, logged=[*KEYS, "absent"])
    expected = {"clock": (length + 1) / 2, "last": length, "odd": 1, "long": 1, "absent": None}
    assert summary["info"] == pytest.approx(expected) and summary["distinct_episodes"] == 4


@pytest.mark.parametrize("value", ["1.5", [1.0], {"a": 1}, np.ones(2), 1j])
def test_a_value_that_is_no_number_is_refused(value):
    with pytest.raises(UsageError, match=r"env\.log names extra.*not a number"):
        play(env_list(extra=value), ["extra"], 1)


def test_a_key_that_never_appears_gets_a_warning_and_then_an_error(capsys):
    play(env_list(), ["clock", "klock"], 99)
    assert capsys.readouterr().err.count("warning: env.log names klock") == 1
    with pytest.raises(UsageError, match=r"names klock, .* 100 episodes\. The last one had clock, last"):
        play(env_list(length=2), ["clock", "klock"], 100)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_logs_the_means_and_so_does_its_eval(method, tmp_path, capsys):
    run = train(method, tmp_path, {"env.log": KEYS[:3]})
    logged = {(name, row[name]) for row in launch.metrics(run) for name in row if name.startswith("info/")}
    assert logged == {(f"info/{key}", value) for key, value in means_of(3).items()}
    assert evaluate(run, capsys, {})["info"] == means_of(3)
    assert evaluate(run, capsys, {"env.log": ["last"]})["info"] == {"last": 3}
    assert "info" not in evaluate(run, capsys, {"env.log": []})


def test_unizero_takes_keys_for_each_task(tmp_path, capsys):
    settings = {"env.id": None, "env.ids": [GAUGES, "CartPole-v1"], "env.options": {GAUGES: {"length": 3}}}
    run = train("unizero", tmp_path, settings | {"env.log": {GAUGES: ["clock"]}, "eval.max_steps": 5})
    assert any(row.get(f"{GAUGES}/info/clock") == row.get("info/clock") == 2 for row in launch.metrics(run))
    result = evaluate(run, capsys, {})
    assert result["info"] == result["tasks"][GAUGES]["info"] == {"clock": 2}
    assert "info" not in result["tasks"]["CartPole-v1"]


def test_a_missing_key_ends_a_new_run_but_neither_a_resume_nor_the_score(tmp_path, capsys):
    with pytest.raises(RuntimeError, match=r"env\.log names long"):
        train("ncnes", tmp_path / "new", {"env.log": ["long"], "run.steps": 1000})
    run = train("ncnes", tmp_path / "run", {"env.log": ["long"], "run.steps": 10})
    train("ncnes", run, {"run.steps": 1000})
    assert evaluate(run, capsys, {"eval.episodes": 100})["info"] == {"long": None}
