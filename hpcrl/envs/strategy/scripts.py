"""Scripted players. They give the learner's commands, and see no more than it does."""

from typing import NamedTuple

from hpcrl.envs.strategy import rules
from hpcrl.envs.strategy.rules import FIRST_TROOP, FIRST_WORKER, SLOTS, Game
from hpcrl.runtime.kernels import kernel


class Script(NamedTuple):
    workers: int  # It builds its barracks once it has this many.
    troops: int  # It attacks once this many are defending.
    recruit: int
    stance: int


SIMPLE = Script(3, 5, rules.MAKE_MELEE, rules.ATTACK)
HIT_AND_RUN = Script(3, 5, rules.MAKE_RANGED, rules.HIT_AND_RUN)
STRONG = Script(4, 6, rules.MAKE_MELEE, rules.ATTACK)
SCRIPTS = {"simple": SIMPLE, "hit_and_run": HIT_AND_RUN, "strong": STRONG}


@kernel
def scripted_command(game: Game, side: int, script: Script) -> int:
    threat = False
    for enemy in range(FIRST_WORKER, SLOTS):
        if game.hp[1 - side, enemy] and rules.distance(game, side, rules.BASE, enemy) <= rules.HOME_RADIUS:
            threat = True
    defending = 0
    for slot in range(FIRST_TROOP, SLOTS):
        defending += game.hp[side, slot] > 0 and game.stance[side, slot] == rules.DEFEND
    workers = rules.count_living(game, side, FIRST_WORKER, FIRST_TROOP)

    if threat and defending < rules.count_living(game, side, FIRST_TROOP, SLOTS):
        return rules.DEFEND
    if workers < script.workers and rules.can_start(game, side, rules.WORKER):
        return rules.MAKE_WORKER
    if workers >= script.workers and rules.can_start(game, side, rules.BARRACKS):
        return rules.MAKE_BARRACKS
    if not threat and defending >= script.troops:
        return script.stance
    return script.recruit
