"""The `eval` command."""

from collections.abc import Iterator, Mapping
from typing import Any

from hpcrl.rl.gif import film_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap, print_results
from hpcrl.rl.scores import summary_table
from hpcrl.robot import evaluation, task
from hpcrl.robot.agent import Agent
from hpcrl.robot.config import EvalConfig
from hpcrl.robot.model import Model, Player
from hpcrl.robot.wrappers import Env
from hpcrl.runtime.comm.world import finish, on_every_rank
from hpcrl.runtime.errors import UsageError, close_or_warn
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model

SUCCESS = "{success_rate:.0%} ({success_low:.0%} to {success_high:.0%})"


def evaluate(run: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "robot")
    config, model = over_saved(EvalConfig, saved.settings, given), Model.from_tree(saved.model)
    if "observation.autoencoder" in given:
        raise UsageError("a model plays with the encoder that it carries. Leave observation.autoencoder out.")
    ranks, agent, player = ParallelMap(config.run), Agent(config, model), Player(model)
    first, max_steps = evaluation.first_seed(config, "eval"), config.eval.max_steps

    def make_env() -> Env:
        env = task.make_env(config, model.encoder, threads=ranks.instance.threads)
        model.require_spaces_of(env, source=run, fix="Check env.options.")
        return env

    first_env = on_every_rank(ranks.world, make_env, doing="making the environment")
    save_gif(ranks.world, config.eval.gif, lambda: film_episode(agent, agent.make_env, first, max_steps))

    def play(share: range) -> Iterator[tuple[int, evaluation.Episode]]:
        env = first_env
        for number in share:
            if number != share[0] and task.carries_state_over(env):
                close_or_warn(env)
                env = make_env()
            yield number, finish(evaluation.play(env, player, first + number, config))
        close_or_warn(env)

    if episodes := ranks.map(play, config.eval.episodes, "episodes"):
        summary = {"env": config.env.id, **evaluation.summarise(episodes)}
        success = {"success": SUCCESS.format(**summary)} if "success_rate" in summary else {}
        print_results(summary_table(summary, ["mean_return"], **success), summary)
