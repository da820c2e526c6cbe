"""The `eval` command."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from hpcrl.envs.batch import Env, EnvList
from hpcrl.envs.closing import closing, closing_on_error
from hpcrl.envs.spaces import Spaces
from hpcrl.rl import commands
from hpcrl.rl.episodes import episode_seeds
from hpcrl.rl.gif import record_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap
from hpcrl.robot.agent import make_agent
from hpcrl.robot.config import EvalConfig
from hpcrl.robot.model import Model
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.wrappers import SEED_LIMIT
from hpcrl.runtime.comm.world import Steps, on_every_rank
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import SavedModel


class RepeatableEnvs(EnvList):
    """Makes a new simulation for each episode where a used one would change the result."""

    _is_used = False

    def reset(self, seeds: Sequence[int], rows: Sequence[int] | None = None) -> Steps[NDArray[Any]]:
        if self._is_used and panda.keeps_contacts(self.envs[0]):
            self.close()
        self._is_used = True
        return super().reset(seeds, rows)


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    if "observation.autoencoder" in given:
        raise UsageError("a model plays with the encoder that it carries. Leave observation.autoencoder out.")
    commands.evaluate(runs, given, app="robot", settings=EvalConfig, evaluate_model=_evaluate_model)


def _evaluate_model(saved: SavedModel, config: EvalConfig, ranks: ParallelMap) -> commands.Evaluation | None:
    model, max_steps = Model.from_tree(saved.model), config.eval.max_steps
    agent = make_agent(config, model, threads=ranks.instance.threads)
    seeds = episode_seeds(config.run.seed, "eval", config.eval.episodes, below=SEED_LIMIT // 2)

    def make_env() -> Env:
        with closing_on_error(agent.make_env()) as env:
            model.spaces.require_same(Spaces.of(env), source=str(saved.path), fix="Check env.options.")
        return env

    # One at a time: a batch's size would change the last bits of the actions with the number of ranks.
    with closing(RepeatableEnvs(config.env.id, make_env, 1, model.spaces)) as envs:
        on_every_rank(ranks.world, lambda: envs.envs.append(make_env()), doing="making the environment")
        save_gif(ranks.world, config.eval.gif, lambda: record_episode(agent, seeds[0], max_steps))
        episodes = commands.play_on_all_ranks(ranks, agent.policy, lambda _: envs, seeds, max_steps)
    return commands.evaluation_of(config.env, episodes)
