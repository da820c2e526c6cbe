"""Scoring several agents: the evaluator role, and the `eval` command."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.multi_agent.agent import MultiAgent
from hpcrl.actor_critic.multi_agent.collector import team_numbers
from hpcrl.actor_critic.multi_agent.envs import agents_of, make_game
from hpcrl.actor_critic.multi_agent.matches import Match, named_opponents
from hpcrl.actor_critic.multi_agent.model import fitted
from hpcrl.envs.closing import closing, closing_on_error
from hpcrl.envs.multi_agent.game import Game
from hpcrl.envs.multi_agent.survey import Agents
from hpcrl.nn.arrays import Weights
from hpcrl.rl.episodes import Episode, episode_seeds
from hpcrl.rl.evaluation import gif
from hpcrl.rl.evaluation.commands import Evaluation
from hpcrl.rl.evaluation.evaluator import Evaluator
from hpcrl.rl.evaluation.parallel_map import ParallelMap
from hpcrl.rl.evaluation.scores import Summary, summary_table, task_summary
from hpcrl.rl.info import InfoLog
from hpcrl.rl.model import Model
from hpcrl.rl.turns import in_turns
from hpcrl.runtime.comm.group import finish, on_every_rank
from hpcrl.runtime.errors import UsageError, close_or_warn
from hpcrl.runtime.job import Job
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.files import exists, user_path
from hpcrl.runtime.store.models import SavedModel, read_model
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Steps

EPISODES, COMPETITIVE_EPISODES = 100, 1000  # Of the command. A game's result tells less than a return.
TURN_SECONDS = 0.002


class MultiAgentEvaluator(Evaluator):
    """Where agents compete it keeps the latest model, since the best against one opponent is exploitable."""

    def __init__(self, job: Job, config: ActorCriticConfig, model: Model, seeds: range) -> None:
        self._player = MultiAgent(config, model, job.device, job.threads)
        super().__init__(
            job, config, model.tree(), None, None, _for_each_team(seeds, config), replace_ties=True
        )
        teams = team_numbers(config.selfplay.teams, self._player.agents)
        self._game = make_game(config.env)
        opponent = named_opponents(self._game)[0]
        self._match = Match(self._game, self._player, teams, opponent, masked=config.env.masks)

    def close(self) -> None:
        close_or_warn(self._game)

    def _play(self, weights: Weights) -> Steps[list[Episode]]:
        job, episodes = self._job, []
        self._player.policies.load(weights)
        for seed in self._seeds:
            while not (job.stopping or self._is_within_share(job.counters.steps)):
                yield IDLE
            playing = self._match.play(seed, self._config.eval.max_steps, self._log, self._count)
            episodes.append((yield from in_turns(playing, seconds=TURN_SECONDS)))
        return episodes

    def _summary(self, episodes: list[Episode]) -> Summary:
        return with_rating(super()._summary(episodes))

    def _offer(self, model: Tree, score: float, failed_share: float) -> None:
        for policy in map(str, self._player.masked_policies):  # Masks may begin beyond random play's reach.
            self._model["spaces"][policy]["masked"] = model["spaces"][policy]["masked"] = True
        if self._config.selfplay.teams:
            self._best.replace_with(model, score)
        else:
            super()._offer(model, score, failed_share)

    def _keep_unscored(self, model: Tree) -> None:
        if self._config.selfplay.teams:
            self._best.replace_with(model, None)
        else:
            super()._keep_unscored(model)


def with_rating(summary: Summary) -> Summary:
    """Add the Elo rating, where the opponent has 0. A further draw keeps a clean sweep's finite."""
    if "wins" not in summary:
        return summary
    points = summary["wins"] + (summary["draws"] + 1) / 2
    return summary | {"rating": 400 * math.log10(points / (summary["episodes"] + 1 - points))}


def evaluate_model(
    given: Mapping[str, Any], saved: SavedModel, config: Any, ranks: ParallelMap
) -> Evaluation | None:
    """The `eval` command's work on one model."""
    device, threads, env = ranks.instance.device, ranks.instance.threads, config.env
    saved = dataclasses.replace(saved, settings=config.model_dump(), device=device, threads=threads)
    game, make_match, opponent = on_every_rank(
        ranks.world, lambda: _prepare(saved, config), doing="loading the model"
    )
    with closing(game):
        usual = COMPETITIVE_EPISODES if config.selfplay.teams else EPISODES
        seeds = _for_each_team(episode_seeds(config.run.seed, "eval", config.eval.episodes or usual), config)
        gif.save_gif(ranks.world, config.eval.gif, lambda: _film(config, make_match, seeds[0]))
        match, log = make_match(game), InfoLog(env.id, env.log, must_appear="env.log" in given)

        def play(share: range) -> Iterator[tuple[int, Episode]]:
            for number in share:
                yield number, finish(match.play(seeds[number], config.eval.max_steps, log))

        episodes = ranks.map(play, len(seeds), "episodes", in_blocks=True)
    if not episodes:
        return None
    summary = with_rating(task_summary(env.task_names()[0], env.id, episodes, log.keys))
    headings, row = summary_table(summary)
    if not config.selfplay.teams:
        return Evaluation([headings, row], summary)
    table = [[*headings, "opponent", "rating"], [*row, opponent, round(summary["rating"])]]
    return Evaluation(table, summary | {"opponent": opponent})


def _for_each_team(seeds: range, config: ActorCriticConfig) -> range:
    """Return a few more seeds, if that gives every team as many episodes."""
    return range(seeds.start, seeds.stop + -len(seeds) % max(1, len(config.selfplay.teams)))


def _prepare(saved: SavedModel, config: Any) -> tuple[Game, Any, str]:
    """Return a game, what makes a match in one, and the opponent's name."""
    agents = agents_of(config.env)
    assert agents
    player = _agent(saved, config, agents)
    teams = team_numbers(config.selfplay.teams, agents.names)
    if config.eval.opponent and not teams:
        raise UsageError("eval.opponent is for agents that compete, and these cooperate. Leave it out.")
    with closing_on_error(make_game(config.env)) as game:
        names = named_opponents(game)
        name: str = config.eval.opponent or names[0]
        opponent: MultiAgent | str = name
        if name not in names:
            if not exists(user_path(name)):
                raise UsageError(f"eval.opponent={name} is no run or model, nor one of {', '.join(names)}.")
            other = dataclasses.replace(
                read_model(name, "actor_critic"), device=saved.device, threads=saved.threads
            )
            if other.settings["env"]["id"] != config.env.id:
                raise UsageError(
                    f"eval.opponent={name} plays {other.settings['env']['id']}, and not {config.env.id}."
                )
            opponent = _agent(other, over_saved(ActorCriticConfig, other.settings, {}), agents)
    return game, lambda one: Match(one, player, teams, opponent, masked=config.env.masks), name


def _agent(saved: SavedModel, config: ActorCriticConfig, agents: Agents) -> MultiAgent:
    model = Model.from_tree(saved.model)
    model = fitted(model, agents, source=str(saved.path), fix="Check env.options.", for_training=False)
    return MultiAgent(config, model, saved.device, saved.threads)


def _film(config: Any, make_match: Any, seed: int) -> gif.Video:
    game = gif.drawing_env(lambda **options: make_game(config.env, **options))
    playing = make_match(game).play(seed, config.eval.max_steps)
    return gif.video_of(game.env, playing)
