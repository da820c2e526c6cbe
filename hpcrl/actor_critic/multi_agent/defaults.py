"""A new run's defaults where there are several agents."""

from collections.abc import Set
from pathlib import Path
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.multi_agent.envs import agents_of, make_game
from hpcrl.envs.closing import closing
from hpcrl.envs.multi_agent import is_multi_agent, survey
from hpcrl.envs.parts import is_picture
from hpcrl.rl.asynchronous.defaults import asynchronous_defaults
from hpcrl.rl.settings import probing
from hpcrl.runtime.settings.reading import read_file

PRESETS = Path(__file__).parents[1] / "presets"
MOST_IDS = 8  # More agents are more likely to be alike, as actuators are.


def applies(config: ActorCriticConfig) -> bool:
    with probing():
        return is_multi_agent(config.env.id) or agents_of(config.env) is not None
    return False


def defaults(config: ActorCriticConfig, given: Set[str]) -> dict[str, Any]:
    is_simulator = config.env.is_asynchronous or config.env.variant.is_simulator
    values = _for_simulator(config, given) if is_simulator else _for_game(config, given)
    if "learning.reward_scale" in given:
        values["learning.normalise_returns"] = False
    return values | {"learning.clip_rewards": False}


def _for_game(config: ActorCriticConfig, given: Set[str]) -> dict[str, Any]:
    values: dict[str, Any] = {"env.slow": False}
    teams, mixed, has_pictures = config.selfplay.teams, config.selfplay.mixed, False
    with probing(), closing(make_game(config.env)) as game:
        has_pictures = any(map(is_picture, game.observation_spaces))
        values["model.agent_ids"] = len(game.names) <= MOST_IDS
        if "selfplay.teams" not in given:
            teams = survey.find_teams(game)
        if "selfplay.mixed" not in given:
            mixed = bool(teams) and not getattr(game.env, "metadata", {}).get("perfect_information")
    values |= {"selfplay.teams": teams, "selfplay.mixed": mixed}
    values |= read_file(ActorCriticConfig, preset(bool(teams)))
    if mixed:
        values |= read_file(ActorCriticConfig, PRESETS / "mixed.yaml")
    if has_pictures:
        values |= read_file(ActorCriticConfig, PRESETS / "agents_with_pictures.yaml")
    values["actor.max_lag"] = max(values["actor.max_lag"], config.actor.refresh - 1)
    return values


def preset(compete: bool) -> Path:
    return PRESETS / ("competition.yaml" if compete else "cooperation.yaml")


def _for_simulator(config: ActorCriticConfig, given: Set[str]) -> dict[str, Any]:
    env = config.env.model_copy(update={"slow": True})
    # Without env.ranks, only this has the copies played each at its own pace, as their other keys need.
    config = config if env.ranks else config.model_copy(update={"env": env})
    pace = asynchronous_defaults(config, config.asynchronous_conflicts(with_lag="actor.max_lag" in given))
    values = read_file(ActorCriticConfig, preset(compete=False))
    if pace["env.slow"]:
        values |= read_file(ActorCriticConfig, PRESETS / "slow.yaml")
    with probing():
        if agents := agents_of(env):  # With fewer in a batch, one copy's steps would make several updates.
            values["actor.total_games"] = max(values["actor.total_games"], len(agents.names))
    return values | pace | {"actor.max_lag": None}
