"""The `eval` and `export` commands."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from hpcrl.actor_critic import evaluation
from hpcrl.actor_critic.agent import Agent, saved_model
from hpcrl.actor_critic.config import ActorCriticConfig, EvalConfig
from hpcrl.actor_critic.games import spaces_of
from hpcrl.actor_critic.model import Model
from hpcrl.nn.optim import torch_device
from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl.gif import film_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap, print_results
from hpcrl.rl.scores import summary_table
from hpcrl.runtime.comm import launcher
from hpcrl.runtime.comm.world import on_every_rank
from hpcrl.runtime.errors import close_or_warn, say
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.files import output_path, write_output
from hpcrl.runtime.store.models import read_model


def evaluate(run: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "actor_critic")
    config = over_saved(EvalConfig, saved.settings, given)
    ranks = ParallelMap(config.run)
    instance, world = ranks.instance, ranks.world

    def prepare() -> Model:
        model = saved_model(saved, config, given, torch_device(instance.device, instance.threads))
        model.spaces.require_same(spaces_of(config.env), source=run, fix="Check env.options.")
        return model

    model = on_every_rank(world, prepare, doing="loading the model")
    agent, first_seed = Agent(config, model), evaluation.first_seed(config, "eval")
    max_steps, count = config.eval.max_steps, evaluation.episode_count(config)
    save_gif(world, config.eval.gif, lambda: film_episode(agent, agent.make_env, first_seed, max_steps))

    def play(share: range) -> Iterator[tuple[int, evaluation.Episode]]:
        if not share:
            return
        # Vector environments count seeds up, so each rank takes a block. Together they are the same seeds.
        before = sum(len(range(rank, count, world.size)) for rank in range(world.rank))
        first, numbers = first_seed + before, iter(share)
        games = evaluation.games_for(config, len(share), instance.threads)
        seeds = range(first, first + len(share))
        for ended in evaluation.play_episodes(model.greedy_actions, games, seeds, max_steps, config.env.id):
            yield from ((next(numbers), episode) for episode in ended)
        close_or_warn(games)

    if episodes := ranks.map(play, count, "episodes"):
        summary = {"env": config.env.id, **evaluation.summarise(episodes)}
        shown = ["wins", "draws", "losses", "win_rate"] if "wins" in summary else ["mean_return"]
        print_results(summary_table(summary, shown), summary)


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "actor_critic")
    model = saved_model(
        saved, over_saved(ActorCriticConfig, saved.settings, given), given, torch.device("cpu")
    )
    path = output_path(out, ".onnx")
    if launcher.rank():
        return
    example = model.tensor(np.zeros((2, *model.spaces.observation.shape)))
    write_output(path, to_onnx(model.network, {"observations": example}, ["logits", "values"]))
    say(f"Wrote {out}: from a batch of {model.spaces} to logits and values.")
