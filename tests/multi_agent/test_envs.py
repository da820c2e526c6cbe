"""What is found out about an environment at start-up, and OpenSpiel's games as PettingZoo's."""

import numpy as np
import pytest
from pettingzoo.test import api_test, parallel_api_test

from hpcrl.envs.construction import make_env, make_game
from hpcrl.envs.multi_agent import survey
from hpcrl.envs.strategy import parallel_env
from hpcrl.envs.strategy.scripts import SIMPLE
from hpcrl.runtime.errors import Fault, UsageError
from tests import launch
from tests.multi_agent.play import play_episode, random_player

CUES = "pettingzoo/tests.multi_agent.cues"


@pytest.mark.parametrize(
    ("name", "teams"),
    [
        ("pettingzoo/mpe2.simple_spread_v4", []),
        ("pettingzoo/mpe2.simple_speaker_listener_v4", []),
        (CUES, []),
        ("openspiel/tiny_hanabi", []),
        ("pettingzoo/classic.connect_four_v3", [["player_0"], ["player_1"]]),
        ("pettingzoo/classic.rps_v2", [["player_0"], ["player_1"]]),
        ("openspiel/kuhn_poker(players=3)", [["player_0"], ["player_1"], ["player_2"]]),
        ("pettingzoo/mpe2.simple_adversary_v3", [["adversary_0"], ["agent_0", "agent_1"]]),
        ("pettingzoo/mpe2.simple_push_v3", [["adversary_0"], ["agent_0"]]),
        ("pettingzoo/mpe2.simple_tag_v4", [["adversary_0", "adversary_1", "adversary_2"], ["agent_0"]]),
    ],
)
def test_teams_are_found(name, teams):
    assert survey.find_teams(make_game(name)) == teams


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (CUES, {"fault": "shape"}, "gave agent_2 an observation that does not fit"),
        (CUES, {"fault": "old"}, "five dictionaries"),
        (CUES, {"fault": "nan"}, "agent_1 a reward that is not finite"),
        (CUES, {"fault": "vanishes"}, "must terminate or truncate it"),
        ("pettingzoo/tests.multi_agent.relay", {"clears_rewards": False}, "_cumulative_rewards to 0"),
        ("pettingzoo/json", {}, r"needs a function parallel_env\(\) or env\(\)"),
        ("openspiel/kuhn", {}, "Did you mean kuhn_poker"),
        ("openspiel/kuhn_poker", {"players": 3}, "parameters in its id"),
    ],
)
def test_what_is_wrong_is_named(name, options, message):
    with pytest.raises((UsageError, Fault), match=message):
        survey.check(make_game(name, **options))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("game", ["leduc_poker", "goofspiel(num_cards=4)", "tic_tac_toe"])
def test_openspiel_games_pass_pettingzoos_check_and_pay_openspiels_returns(game):
    env = make_game(f"openspiel/{game}").env
    api_test(env, num_cycles=30)
    for seed in range(20):
        returns = play_episode(env, dict.fromkeys(env.possible_agents, random_player(env)), seed)
        assert [returns[name] for name in env.possible_agents] == env.game_state.returns()


def test_chance_has_openspiels_odds_and_an_observation_is_the_information_state():
    env, cards = make_game("openspiel/kuhn_poker").env, []
    for seed in range(1200):
        env.reset(seed)
        assert env.observe("player_1").tolist() == env.game_state.information_state_tensor(1)
        cards.append(tuple(env.game_state.history()))
    counts = np.unique(cards, axis=0, return_counts=True)[1]
    assert len(counts) == 6 and np.abs(counts - 200).max() < 50


def test_a_game_with_its_own_generator_follows_the_seed():
    env, deals = make_game("openspiel/negotiation").env, []
    for seed in 0, 0, 1:
        env.reset(seed)
        deals.append(env.observe("player_0").tolist())
    assert deals[0] == deals[1] != deals[2]


def test_a_move_made_together_is_hidden_from_the_next_player():
    env, seen = make_game("openspiel/goofspiel(num_cards=4)").env, []
    for action in 0, 3:
        env.reset(0)
        env.step(action)
        seen.append(env.last()[0].tolist())
    assert seen[0] == seen[1]


def test_the_strategy_game_between_two_scripts_is_the_single_agents():
    parallel_api_test(parallel_env(), num_cycles=130)
    both, single = parallel_env(), make_env("Strategy-v0").unwrapped
    for seed in range(5):
        observations, (observation, _) = both.reset(seed)[0], single.reset(seed=seed)
        while both.agents:
            assert (observations["blue"] == observation).all()
            observations, rewards, *_ = both.step(
                {name: both.opponent_action("simple", name) for name in both.agents}
            )
            observation, reward, *_ = single.step(single._batch.scripted_commands(SIMPLE)[0])
            assert rewards == {"blue": reward, "red": -reward}


@pytest.mark.parametrize(
    ("app", "word"),
    [
        ("alphazero", "game.id=backgammon"),
        ("robot", "env.id=openspiel/backgammon"),
        ("ncnes", "env.id=openspiel/backgammon"),
        ("unizero", "env.ids=[CartPole-v1,openspiel/backgammon]"),
    ],
)
def test_a_refusal_names_the_command_that_takes_the_game(app, word, tmp_path):
    result = launch.call(f"hpcrl.{app}", word, f"run.dir={tmp_path}", expect=2)
    assert "hpcrl actor_critic env.id=openspiel/backgammon" in result.stderr
