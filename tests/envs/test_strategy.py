"""The strategy game as an environment: its balance, its fog, and gymnasium's contract."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from hpcrl.envs.strategy import STRATEGY_ID, observation, picture, rules
from hpcrl.envs.strategy.scripts import SCRIPTS, SIMPLE, scripted_command
from hpcrl.runtime.errors import UsageError


def started(count, seed=0, **options):
    env = gymnasium.make_vec(STRATEGY_ID, count, **options)
    return env, env.reset(seed=seed)[0]


def first_episodes(player, opponent, count):
    """Return the outcomes and the lengths in ticks. Games that have ended are dropped, to save time."""
    (env, _), rng, outcomes, ticks = started(count, opponent=opponent), np.random.default_rng(0), [], []
    while env.num_envs:
        random = rng.integers(rules.COMMANDS, size=env.num_envs) * (player == "random")
        *_, ended, _, info = env.step(env.scripted_commands(SCRIPTS[player]) if player in SCRIPTS else random)
        outcomes += list(info["outcome"][ended])
        ticks += list(env.games["tick"][ended])
        env.games, env.num_envs = env.games[~ended], int((~ended).sum())
    return np.array(outcomes), np.array(ticks)


@pytest.mark.parametrize(
    ("player", "opponent", "percentages", "mean_ticks"),
    [  # From an independent prototype of the rules, over 4,000 games each.
        ("simple", "simple", (43, 11, 45), 2440),
        ("hit_and_run", "hit_and_run", (45, 8, 46), 2090),
        ("simple", "hit_and_run", (61, 1, 38), 1270),
        ("random", "simple", (19, 0, 81), 1260),
        ("random", "hit_and_run", (22, 0, 78), 1460),
        ("idle", "simple", (0, 0, 100), 880),
        ("idle", "hit_and_run", (0, 0, 100), 880),
        ("strong", "simple", (84, 0, 15), 1530),
    ],
)
def test_the_balance(player, opponent, percentages, mean_ticks):
    outcomes, ticks = first_episodes(player, opponent, 200 if player == "idle" else 800)
    assert [100 * np.mean(outcomes == result) for result in (1, 0, -1)] == pytest.approx(percentages, abs=4)
    assert ticks.mean() == pytest.approx(mean_ticks, rel=0.07) and ticks.max() <= rules.TICK_LIMIT


def test_gymnasiums_checker_passes():
    check_env(gymnasium.make(STRATEGY_ID, render_mode="rgb_array").unwrapped)


def test_swapping_the_sides_negates_the_outcome():
    def play(game, scripts):
        while not rules.is_over(game):
            for side, script in enumerate(scripts):
                rules.obey(game, side, scripted_command(game, side, script))
            for _ in range(50):
                if not rules.is_over(game):
                    rules.tick(game)
        return rules.outcome(game), game["tick"]

    games = started(8)[0].games
    swapped = games.copy()
    for name in (name for name in games.dtype.names if games[name].ndim > 1):
        swapped[name] = games[name][:, ::-1]
    scripts = SIMPLE, SCRIPTS["hit_and_run"]
    results = [play(game, scripts) for game in games]
    assert [play(game, scripts[::-1]) for game in swapped] == [
        (-outcome, ticks) for outcome, ticks in results
    ]
    assert {outcome for outcome, _ in results} >= {1, -1}


def test_hidden_enemies_alter_neither_an_observation_nor_a_script():
    (env, _), hidden_ones, seen_ones = started(16), 0, 0
    for _ in range(30):
        planes, *_ = env.step(env.scripted_commands(SIMPLE))
        for game, seen in zip(env.games.copy(), planes, strict=True):
            command, alive = scripted_command(game, 0, SIMPLE), game["hp"] > 0
            gaps = np.maximum(*(abs(game[axis][0][:, None] - (19 - game[axis][1])) for axis in "xy"))
            visible = (gaps <= np.array([5, 3, 3, 4, 5])[game["kind"][0]][:, None])[alive[0]].any(0) & alive[
                1
            ]
            assert seen[5:10].sum() == 25 * visible.sum()
            hidden_ones, seen_ones = hidden_ones + (alive[1] & ~visible).sum(), seen_ones + visible.sum()
            game["hp"][1, ~visible], game["gold"][1] = 0, 999
            again = np.zeros_like(seen)
            observation.observe(game, 0, again)
            assert np.array_equal(again, seen) and command == scripted_command(game, 0, SIMPLE)
    assert hidden_ones > 100 and seen_ones > 100


def test_a_games_course_does_not_depend_on_its_batch():
    options = {"curriculum": 10, "hit_and_run_share": 0.5}
    (many, _), one, endings = started(7, seed=10, **options), gymnasium.make(STRATEGY_ID, **options), 0
    one.reset(seed=13)
    single = started(1, seed=13, **options)[0]
    for commands in np.random.default_rng(0).integers(9, size=(150, 7)):
        together, alone = many.step(commands), single.step(commands[3:4])
        assert all(np.array_equal(a[3], b[0]) for a, b in zip(together[:4], alone[:4], strict=True))
        if not endings:
            assert np.array_equal(one.step(commands[3])[0], alone[0][0])
        endings += alone[2][0]
    assert endings > 2


def test_the_step_after_the_end_only_starts_a_new_game_and_shortens_the_curriculum():
    (env, _), ended = started(1, curriculum=0.5), [False]
    while not ended[0]:
        _, rewards, ended, truncated, info = env.step([rules.IDLE])
    assert (rewards[0], info["outcome"][0], info["_outcome"][0], truncated[0]) == (-1, -1, True, False)
    _, rewards, ended, _, info = env.step([rules.MAKE_WORKER])
    assert not (rewards[0] or ended[0] or info["_outcome"][0] or env.games["job_ticks"].any())
    assert (env.games["tick"][0], env.games["curriculum"][0]) == (0, 0.5 * 0.99)


def test_starts_and_opponents_are_drawn_as_described():
    games = started(2000, hit_and_run_share=0.25)[0].games
    assert set(games["x"][:, :, 0].flat) == set(games["y"][:, :, 0].flat) == {2, 3, 4, 5}
    assert set(games["gold"].flat) == {100, 150, 200}
    assert (games["hp"] > 0).mean((0, 1))[:8] == pytest.approx([1, 0, 1, 1, 0.5, 0, 0.5, 0], abs=0.03)
    assert games["opponent"].mean() == pytest.approx(0.25, abs=0.03)
    assert set(started(500, curriculum=10.9)[0].games["tick"]) == set(range(0, 550, 50))


def test_each_side_has_its_own_frame_skip():
    usual, quick, lazy = (
        started(4, **skips)[0] for skips in ({}, {"frame_skip": 10}, {"opponent_frame_skip": 500})
    )
    for env, decisions in (usual, 8), (quick, 40), (lazy, 8):
        for _ in range(decisions):
            env.step(np.zeros(4, int))
    assert np.array_equal(usual.games, quick.games)
    assert np.count_nonzero(lazy.games["hp"][:, 1]) < np.count_nonzero(usual.games["hp"][:, 1])


def test_the_picture_shows_each_base_in_its_place_and_the_fog():
    env, _ = started(1, render_mode="rgb_array")
    (frame,), x, y = env.render(), env.games["x"][0, :, 0], env.games["y"][0, :, 0]

    def colours(x, y):
        cell = frame[y * picture.CELL :, x * picture.CELL :][: picture.CELL, : picture.CELL]
        return set(map(tuple, cell.reshape(-1, 3).tolist()))

    assert {picture.SIDE_COLOURS[0], picture.GRASS} <= colours(x[0], y[0])
    assert {picture.SIDE_COLOURS[1], picture.FOG} <= colours(19 - x[1], 19 - y[1])


@pytest.mark.parametrize("options", [{"opponent": "hard"}, {"frame_skip": 0}, {"hit_and_run_share": "half"}])
def test_bad_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        started(1, **options)


@pytest.mark.parametrize("commands", [[9, 0], [0, -1], [0]])
def test_bad_commands_never_reach_the_kernels(commands):
    with pytest.raises(UsageError, match="one command from 0 to 8"):
        started(2)[0].step(commands)
