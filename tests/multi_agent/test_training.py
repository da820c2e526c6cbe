"""Whole runs with several agents: what they learn, and all that is done with them afterwards."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import hpcrl
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store import storage
from tests import launch
from tests.multi_agent.play import exploitability, play_episode

APP, CUES, KUHN = (
    "hpcrl.actor_critic",
    "env.id=pettingzoo/tests.multi_agent.cues",
    "env.id=openspiel/kuhn_poker",
)
SMALL = "actor.total_games=8", "actor.rollout=32", "learning.rate=0.003", "eval.episodes=8"


def train(directory, *words):
    return launch.call(APP, f"run.dir={directory}", "run.threads=1", *words)


def mean_return(directory, **options):
    agent = hpcrl.load(directory)
    env = agent.make_env(**options)
    episodes = [play_episode(env, dict.fromkeys(env.possible_agents, agent), seed) for seed in range(30)]
    return np.mean([list(returns.values()) for returns in episodes])


def pool_of(directory):
    roles = storage.read(launch.checkpoints(directory)[-1])["roles"]
    return next(iter(roles["trainer"].values()))["pool"]["members"]


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shifted")
    options = "env.options={shifts: true, staggered: true, masked: true}", "env.log=[number]"
    train(directory, CUES, *SMALL, *options, "run.steps=5000")
    return directory


def test_agents_that_join_and_leave_learn_their_own_parts_only_with_ids(shifted, tmp_path):
    train(tmp_path, CUES, *SMALL, "env.options.shifts=true", "model.agent_ids=false", "run.steps=5000")
    assert mean_return(shifted) == 3 and mean_return(tmp_path) < 1.5


@pytest.mark.parametrize(("memory", "low", "high"), [("gru", 1, 1), ("none", 0, 0.5)])
def test_each_agent_has_its_own_memory(memory, low, high, tmp_path):
    train(tmp_path, CUES, *SMALL, "env.options.delay=2", f"model.memory={memory}", "run.steps=4000")
    assert low <= mean_return(tmp_path) <= high
    agent = hpcrl.load(tmp_path)
    env, observation = agent.make_env(), np.eye(4)[3]
    fresh = agent.action_probabilities(observation, agent="agent_0")
    play_episode(env, dict.fromkeys(env.possible_agents, agent), 0)
    assert (agent.action_probabilities(observation, agent="agent_0") == fresh).all()  # It has left since.


def test_eval_scores_films_and_logs(shifted, tmp_path):
    summary = launch.last_json(launch.call(APP, "eval", shifted, f"eval.gif={tmp_path}/a.gif"))
    assert (
        summary["score"] == 3 and summary["mean_length"] == 5 and Image.open(tmp_path / "a.gif").n_frames == 6
    )
    assert summary["info"]["number"] == pytest.approx((0.5 + 1 + 1 + 1.5 + 2) / 5)


def test_an_agent_finds_the_mask_of_its_own_environment_or_asks_for_one(shifted):
    agent = hpcrl.load(shifted)
    observations, _ = agent.make_env().reset(seed=0)
    assert agent.action_probabilities(observations["agent_0"], agent="agent_0")[3] == 0
    with pytest.raises(UsageError, match="trained with action masks"):
        agent.act(observations["agent_0"].copy(), agent="agent_0")
    with pytest.raises(UsageError, match="Say which"):
        agent.act(observations["agent_0"])


def test_each_exported_file_is_one_agents_policy(shifted, tmp_path):
    launch.call(APP, "export", shifted, tmp_path / "model.onnx")
    agent, observations = hpcrl.load(shifted), np.eye(4, dtype=np.float32)[:3]
    masks = np.tile([True, True, True, False], (3, 1))
    for number in range(3):
        session = onnxruntime.InferenceSession(tmp_path / f"model-{number}.onnx")
        (logits,) = session.run(None, {"observations": observations, "action_mask": masks})
        chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        own = [agent.action_probabilities(one, masks[0], agent=f"agent_{number}") for one in observations]
        np.testing.assert_allclose(chances, own, atol=1e-5)


def test_a_policy_without_ids_serves_more_agents(shifted, tmp_path):
    words = CUES, *SMALL, "model.agent_ids=false", "model.critic_state=false"
    train(tmp_path / "few", *words, "run.steps=3000")
    train(tmp_path / "many", *words, "env.options.agents=5", f"run.init_from={tmp_path}/few", "run.updates=1")
    assert mean_return(tmp_path / "few", agents=5) == mean_return(tmp_path / "many") == 3
    assert "tells apart" in launch.call(APP, "eval", shifted, "env.options.agents=5", expect=2).stderr


def test_a_simulator_whose_agents_compete_is_refused(tmp_path):
    words = (
        "env.id=pettingzoo/classic.rps_v2",
        "env.max_failures=0.1",
        "run.steps=2000",
        f"run.dir={tmp_path}",
    )
    assert "the others lose" in launch.call(APP, *words, expect=1).stderr


def test_a_mask_that_the_first_check_missed_is_kept_to(tmp_path):
    train(tmp_path, CUES, *SMALL, "run.updates=1")
    agent = hpcrl.load(tmp_path)
    observations, _ = agent.make_env(masked=True).reset(seed=0)
    assert agent.action_probabilities(observations["agent_0"], agent="agent_0")[3] == 0


def test_a_model_file_imports_no_module(shifted):
    result = launch.run(APP, "eval", shifted / "best.h5", expect=2)
    assert "not allowed to import code" in result.stderr


def test_self_play_nears_the_mixed_equilibrium_of_kuhn_poker(tmp_path):
    train(tmp_path, KUHN, "run.steps=400000")
    agent = hpcrl.load(tmp_path)
    assert exploitability("kuhn_poker", agent) < 0.1 < exploitability("kuhn_poker", None)
    assert storage.read(tmp_path / "best.h5")["model"]["steps"] == launch.metrics(tmp_path)[-1]["steps"]
    env = agent.make_env().unwrapped
    env.reset(seed=0)
    env.game_state = env.game.deserialize_state("2\n0\n0\n")  # With a jack, after a pass, it bluffs at times.
    observation = env.observe("player_1")
    chance = agent.action_probabilities(observation, [1, 1], agent="player_1")[1]
    bets = [agent.act(observation, [1, 1], agent="player_1") for _ in range(2000)]
    assert 0.1 < chance < 0.6 and np.mean(bets) == pytest.approx(chance, abs=0.06)
    against_random = launch.last_json(launch.call(APP, "eval", tmp_path, "eval.episodes=4000"))
    against_itself = launch.last_json(launch.call(APP, "eval", tmp_path, f"eval.opponent={tmp_path}"))
    assert against_random["low"] > 0 and abs(against_itself["score"]) < 4 * against_itself["standard_error"]


@pytest.mark.slow
def test_the_pool_survives_a_resume_on_other_ranks(tmp_path):
    words = f"run.dir={tmp_path}", KUHN, "actor.total_games=16", "selfplay.pool_size=64"
    launch.run(APP, *words, "run.updates=5", ranks=2)
    before = pool_of(tmp_path)
    launch.run(APP, *words, "run.updates=12", ranks=5)
    after = pool_of(tmp_path)
    assert len(after) > len(before) > 4
    for version, arrays in before.items():
        assert all((after[version][name] == array).all() for name, array in arrays.items())
    scores = [launch.last_json(launch.run(APP, "eval", tmp_path, ranks=ranks))["score"] for ranks in (1, 2)]
    assert scores[0] == scores[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "words"),
    [
        (3, ("env.ranks=2", "env.options.masked=true")),
        (1, ("env.max_failures=0.5", "env.options.fault=crash", "model.memory=gru")),
    ],
)
def test_a_simulators_agents_share_a_policy(ranks, words, tmp_path):
    launch.run(APP, f"run.dir={tmp_path}", CUES, *SMALL, *words, "run.steps=3000", ranks=ranks)
    assert mean_return(tmp_path, agents=4, fault="") == 3
    assert launch.last_json(launch.run(APP, "eval", tmp_path, ranks=min(ranks, 2)))["score"] == 3
