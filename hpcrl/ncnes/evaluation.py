"""The `eval` command."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from hpcrl.ncnes.agent import make_agent
from hpcrl.ncnes.config import LONGEST_EPISODE, EvalConfig
from hpcrl.ncnes.episodes import EpisodeRunner, blame_environment, episode_seed
from hpcrl.ncnes.model import unpack_model
from hpcrl.rl import commands
from hpcrl.rl.gif import record_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap
from hpcrl.rl.settings import FEWEST_EPISODES
from hpcrl.runtime.comm.world import on_every_rank
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import SavedModel


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    commands.evaluate(runs, given, app="ncnes", settings=EvalConfig, evaluate_model=_evaluate_model)


def _evaluate_model(saved: SavedModel, config: EvalConfig, ranks: ParallelMap) -> commands.Evaluation | None:
    with contextlib.ExitStack() as afterwards:

        def make_runner() -> EpisodeRunner:
            runner = EpisodeRunner(config)
            afterwards.callback(runner.envs.close)
            return runner

        runner = on_every_rank(ranks.world, make_runner, doing="making the environment")
        architecture, _ = unpack_model(saved.model)
        if runner.architecture != architecture:
            raise UsageError(
                f"{config.env.id} has other spaces than {saved.path} was trained on. Restore them."
            )
        agent = make_agent(saved, config)
        count = config.eval.episodes or max(config.test.episodes, FEWEST_EPISODES)
        seeds = [episode_seed(config.run.seed, "eval", number) for number in range(count)]
        save_gif(ranks.world, config.eval.gif, lambda: record_episode(agent, seeds[0]))
        with blame_environment(config.env.id):
            episodes = commands.play_on_all_ranks(
                ranks, agent.policy, lambda _: runner.envs, seeds, LONGEST_EPISODE
            )
    evaluation = commands.evaluation_of(config.env, episodes)
    if not episodes or not evaluation:
        return None
    (headings, cells), summary = evaluation
    scores = [episode.total_reward for episode in episodes]
    summary |= {"mean": summary["score"], "min": min(scores), "max": max(scores)}
    return commands.Evaluation([[*headings, "min", "max"], [*cells, min(scores), max(scores)]], summary)
