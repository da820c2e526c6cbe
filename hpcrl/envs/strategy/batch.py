"""Episodes of many games at once: the learner is side 0, and a script is side 1."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.strategy import rules
from hpcrl.envs.strategy.observation import observe
from hpcrl.envs.strategy.rules import Game
from hpcrl.envs.strategy.scripts import HIT_AND_RUN, SIMPLE, STRONG, Script, scripted_command
from hpcrl.runtime.kernels import kernel

OPPONENTS = (SIMPLE, HIT_AND_RUN, STRONG)
CURRICULUM_DECAY = 0.99


class Match(NamedTuple):
    """What all games of a batch have in common."""

    opponent: int
    hit_and_run_share: float  # The chance that an episode has that opponent instead.
    frame_skip: int
    opponent_frame_skip: int


@kernel
def reset_games(games: NDArray[Any], match: Match, planes: NDArray[np.uint8]) -> None:
    for number in range(len(games)):
        _begin_episode(games[number], match)
        observe(games[number], 0, planes[number])


@kernel
def step_games(
    games: NDArray[Any],
    match: Match,
    commands: NDArray[np.int64],
    planes: NDArray[np.uint8],
    outcomes: NDArray[np.int64],
    ended: NDArray[np.bool_],
) -> None:
    """Play one decision in each game. One that had ended starts anew instead, and ignores its command."""
    for number in range(len(games)):
        game = games[number]
        if rules.is_over(game):
            game.curriculum *= CURRICULUM_DECAY
            _begin_episode(game, match)
        else:
            _play_decision(game, match, commands[number])
        outcomes[number], ended[number] = rules.outcome(game), rules.is_over(game)
        observe(game, 0, planes[number])


@kernel
def step_both_sides(
    games: NDArray[Any], first: int, second: int, ticks: int, planes: NDArray[np.uint8]
) -> tuple[int, bool]:
    """Play both sides' commands in the first game, and return side 0's outcome and whether it is over."""
    game = games[0]
    rules.obey(game, 0, first)
    rules.obey(game, 1, second)
    for _ in range(ticks):
        rules.tick(game)
        if rules.is_over(game):
            break
    for side in range(2):
        observe(game, side, planes[side])
    return rules.outcome(game), rules.is_over(game)


@kernel
def scripted_commands(games: NDArray[Any], script: Script) -> NDArray[np.int64]:
    commands = np.empty(len(games), np.int64)
    for number in range(len(games)):
        commands[number] = scripted_command(games[number], 0, script)
    return commands


@kernel
def _play_decision(game: Game, match: Match, command: int) -> None:
    rules.obey(game, 0, command)
    opponent_waits = -game.tick % match.opponent_frame_skip
    for _ in range(match.frame_skip):
        if opponent_waits == 0:
            rules.obey(game, 1, scripted_command(game, 1, OPPONENTS[game.opponent]))
            opponent_waits = match.opponent_frame_skip
        opponent_waits -= 1
        rules.tick(game)
        if rules.is_over(game):
            return


@kernel
def _begin_episode(game: Game, match: Match) -> None:
    game.opponent = 1 if _uniform(game) < match.hit_and_run_share else match.opponent
    while True:
        _set_up(game)
        for _ in range(_choice(game, int(game.curriculum) + 1)):
            _play_decision(game, match, scripted_command(game, 0, SIMPLE))
            if rules.is_over(game):
                break
        if not rules.is_over(game):
            return


@kernel
def _set_up(game: Game) -> None:
    game.tick = 0
    game.hp[:] = 0
    game.job_ticks[:] = 0
    for side in range(2):
        x, y = 2 + _choice(game, 4), 2 + _choice(game, 4)
        rules.spawn(game, side, rules.BASE, x, y)
        for _ in range(2 + _choice(game, 2)):
            rules.spawn(game, side, rules.WORKER, x, y)
        game.gold[side] = 100 + 50 * _choice(game, 3)
        if _choice(game, 2):
            rules.spawn(game, side, rules.MELEE + _choice(game, 2), x, y)


@kernel
def _choice(game: Game, count: int) -> int:
    return int(_uniform(game) * count)


@kernel
def _uniform(game: Game) -> float:
    """Draw from the game's own stream, by SplitMix64 (Steele, Lea and Flood 2014)."""
    game.random += np.uint64(0x9E3779B97F4A7C15)
    bits = game.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
