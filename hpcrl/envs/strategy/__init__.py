"""A small real-time strategy game after ELF's MiniRTS. Importing this registers it with gymnasium.

`gymnasium.make("Strategy-v0")` is one game, and `gymnasium.make_vec("Strategy-v0", 128)` steps many in one
compiled call. Two players mine gold and raise troops on 20 by 20 cells, under fog. Destroying the enemy's
base gives +1, and losing one's own -1. Both at once, or 6,000 ticks, is a draw. Each side starts with a
base, 2 or 3 workers, 100 to 200 gold, and half the time one troop.

Options:
    opponent: `simple` attacks with 5 melee troops, `hit_and_run` with 5 ranged ones, and `strong` with 6
        melee troops and a fourth worker. All are under the same fog.
    hit_and_run_share: the chance that an episode has that opponent instead.
    frame_skip, opponent_frame_skip: ticks between each side's commands, by default 50.
    curriculum: `simple` plays up to this many of the learner's first decisions. It shrinks by 1% an episode.

Units:
              at most    cost   HP   damage   range   ticks a step   sight
    base      1                 500  10       4                      5
    barracks  1          150    200                                  3
    worker    4          50     40   3        1       5              3
    melee     10 troops  100    160  15       1       5              4
    ranged    in all     100    60   10       4       3              5

A diagonal counts as one cell. Units strike every 10 ticks, at the nearest mobile enemy that their stance
allows, or failing that a building. Both sides' moves and damage take effect together. A worker mines 5 gold
in 20 ticks. Building takes 50 ticks, with one job at a time at the base and one at the barracks.

Actions, of which an impossible one does nothing:
    0     Nothing.
    1, 2  Make a worker; a barracks, which needs a worker.
    3, 4  Make a melee troop; a ranged troop. Both need the barracks.
    5     Attack: troops fight what they see themselves, and otherwise march on the enemy's base.
    6     Attack in range: they chase any visible enemy, and otherwise stand.
    7     Hit and run: they chase any visible enemy, and otherwise march. Ranged troops back away from melee.
    8     Defend: they fight what is in range or within 5 cells of the base, and otherwise go home. New troops
          do this.

Planes of the uint8 observation [16, y, x]:
    0-4, 5-9  25 times the units in the cell, by kind: own, and visible enemies.
    10, 11    Their HP / 4.
    12        255 where visible.
    13        25 times the own troops that are not defending.
    14, 15    Everywhere: gold / 2, and 255 times the share of the time gone.

In a picture the learner is blue, and cannot see the grey cells. Squares are bases, frames barracks, dots
workers, discs melee troops, triangles ranged troops, and yellow cells mines.
"""

from typing import Any

import gymnasium

STRATEGY_ID = "Strategy-v0"

gymnasium.register(
    STRATEGY_ID,
    entry_point=f"{__name__}.env:StrategyEnv",
    vector_entry_point=f"{__name__}.env:StrategyVectorEnv",
)


def parallel_env(**options: Any) -> Any:
    """Return the game between two agents, `env.id=pettingzoo/hpcrl.envs.strategy`. It takes `frame_skip`."""
    from hpcrl.envs.strategy.self_play import StrategyParallelEnv

    return StrategyParallelEnv(**options)
