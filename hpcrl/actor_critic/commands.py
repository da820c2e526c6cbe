"""The `eval` and `export` commands."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hpcrl.actor_critic.agent import CPU, load_model, make_agent
from hpcrl.actor_critic.config import ActorCriticConfig, EvalConfig
from hpcrl.actor_critic.envs import eval_episodes, make_eval_envs, spaces_of
from hpcrl.actor_critic.model import Model, require_same_spaces, spaces_text
from hpcrl.nn.optim import torch_device
from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl import commands
from hpcrl.rl.episodes import episode_seeds
from hpcrl.rl.export import MASK_NOTE, with_action_mask, write_onnx
from hpcrl.rl.gif import record_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap
from hpcrl.rl.policy import Agent
from hpcrl.runtime.comm.world import on_every_rank
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel, read_model


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    commands.evaluate(runs, given, app="actor_critic", settings=EvalConfig, evaluate_model=_evaluate_model)


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "actor_critic")
    config = over_saved(ActorCriticConfig, saved.settings, given)
    model = load_model(saved, config, CPU)
    inputs, outputs = model.example_inputs(), ["logits", "values"]
    description = f"from a batch of {spaces_text(model.spaces)} to logits and values."
    if model.architecture.memory:
        outputs.append("next_memory")
        description += " Its memory is zeros as an episode begins, and then the last call's next_memory."

    def as_onnx() -> bytes:
        graph = to_onnx(_InTaskUnits(model).eval(), inputs, outputs)
        return with_action_mask(graph, "logits", (model.spaces.outputs,)) if masked else graph

    masked = config.env.masks and saved.model.get("masked")
    write_onnx(out, as_onnx, description + (MASK_NOTE if masked else ""))


class _InTaskUnits(torch.nn.Module):
    """A model whose values are freed of the normalisation of returns."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self._reward_scale = model.network, model.reward_scale.item()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits, values, *memory = self.network(*inputs)
        return logits, values / self._reward_scale, *memory


def _evaluate_model(saved: SavedModel, config: EvalConfig, ranks: ParallelMap) -> commands.Evaluation | None:
    threads, max_steps = ranks.instance.threads, config.eval.max_steps

    def load_agent() -> Agent:
        model = load_model(saved, config, torch_device(ranks.instance.device, threads))
        spaces = spaces_of(config.env)
        require_same_spaces(model.spaces, spaces, source=str(saved.path), fix="Check env.options.")
        return make_agent(saved, config, model)

    agent = on_every_rank(ranks.world, load_agent, doing="loading the model")
    seeds = episode_seeds(config.run.seed, "eval", eval_episodes(config))
    save_gif(ranks.world, config.eval.gif, lambda: record_episode(agent, seeds[0], max_steps))
    make_envs = functools.partial(make_eval_envs, config, threads=threads)
    episodes = commands.play_on_all_ranks(ranks, agent.policy, make_envs, seeds, max_steps)
    return commands.evaluation_of(config.env, episodes)
