"""The `eval` and `export` commands."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from hpcrl.nn.optim import torch_device
from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl import commands
from hpcrl.rl.episodes import Episode, run_episodes
from hpcrl.rl.export import MASK_NOTE, with_action_mask, write_onnx
from hpcrl.rl.gif import record_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap
from hpcrl.rl.scores import episodes_text, identities, interval_text, summarise
from hpcrl.rl.statistics import mean_interval
from hpcrl.runtime.comm.world import finish, on_every_rank
from hpcrl.runtime.report.progress import readable
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel, read_model
from hpcrl.unizero import memory, scores
from hpcrl.unizero.agent import make_agent, saved_model, view_of
from hpcrl.unizero.config import EvalConfig, ExportConfig
from hpcrl.unizero.network.model import TaskModel, gaussian
from hpcrl.unizero.planner import Planner
from hpcrl.unizero.tasks import EVAL_ENVS, describe_task, env_list, eval_seeds, task_name


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    if "search.simulations" in given:  # It beats the eval.simulations that the run was trained with.
        given = {"eval.simulations": None, **given}
    commands.evaluate(runs, given, app="unizero", settings=EvalConfig, evaluate_model=_evaluate_model)


def _evaluate_model(saved: SavedModel, config: EvalConfig, ranks: ParallelMap) -> commands.Evaluation | None:
    seeds, max_steps = eval_seeds(config, "eval"), config.eval.max_steps

    def load_views() -> list[TaskModel]:
        model = saved_model(saved, config, torch_device(ranks.instance.device, ranks.instance.threads))
        views = [view_of(model, config.eval.task)] if config.eval.task else model.views
        for view in views:
            view.task.require_same(describe_task(config.env, view.task.id), source=str(saved.path))
            memory.require_room_to_search(
                config, view.task, min(len(seeds), EVAL_ENVS), config.eval_simulations
            )
        return views

    def play(share: range) -> Iterator[tuple[int, Episode]]:
        """Episodes are numbered through all tasks, so that there is work for more ranks than one task has."""
        for place, view in enumerate(views):
            numbers = [number for number in share if number // len(seeds) == place]
            own_seeds = [seeds[number % len(seeds)] for number in numbers]
            with contextlib.closing(env_list(config.env, view.task, EVAL_ENVS)) as envs:
                episodes = finish(run_episodes(Planner(view, config), envs, own_seeds, max_steps))
            yield from zip(numbers, episodes, strict=True)

    views = on_every_rank(ranks.world, load_views, doing="loading the model")
    save_gif(
        ranks.world,
        config.eval.gif,
        lambda: record_episode(make_agent(views[0], config), seeds[0], max_steps),
    )
    episodes = ranks.map(play, len(views) * len(seeds), "episodes")
    if not episodes:
        return None
    by_task = {view.task.id: episodes[n * len(seeds) : (n + 1) * len(seeds)] for n, view in enumerate(views)}
    return _summarise_tasks(by_task, config)


def _summarise_tasks(episodes: Mapping[str, Sequence[Episode]], config: EvalConfig) -> commands.Evaluation:
    """Return a row for each task, and the score over all. One episode of each task is a sample of that."""
    tasks = {
        name: {"env": task_name(config.env, name), **summarise(played, name)}
        for name, played in episodes.items()
    }
    returns, baselines = {name: tasks[name]["mean_return"] for name in tasks}, scores.baselines_of(config)
    for name, value in scores.normalised(returns, baselines).items():
        tasks[name]["normalised"] = value
    if len(tasks) == 1:
        (only,) = tasks.values()
        summary = {name: only[name] for name in ("score", "low", "high", "bounds")}
    else:
        samples = [
            scores.score({name: played[n].total_reward for name, played in episodes.items()}, baselines)
            for n in range(config.eval.episodes)
        ]
        distinct = len(set(zip(*map(identities, episodes.values()), strict=True)))
        low, high = mean_interval(samples, independent=distinct)
        summary = {"score": scores.score(returns, baselines), "low": low, "high": high}
    summary["scale"] = "normalised" if scores.is_normalised(tasks.keys(), baselines) else "return"
    summary |= {"episodes": config.eval.episodes, "simulations": config.eval_simulations}
    return commands.Evaluation(
        _table(tasks), {**summary, **scores.summary(returns, baselines), "tasks": tasks}
    )


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "unizero")
    config = over_saved(ExportConfig, saved.settings, given)
    model = saved_model(saved, config, torch.device("cpu"))
    view = view_of(model, config.export.task)
    description = f"the network of {view.task.id}, for windows of {config.model.window} steps."
    description += MASK_NOTE if view.task.masked else ""
    if len(model.views) > 1 and not config.export.task:
        description += f"\nFor another task, add export.task=, with one of {', '.join(config.env.tasks[1:])}."
    scales = saved.model.get("reward_scales", [1.0] * len(model.views))
    write_onnx(out, lambda: as_onnx(view, float(scales[model.views.index(view)])), description)


class _Windows(torch.nn.Module):
    """Maps observations [B, H, ...] and the actions after them to every head's output at each step."""

    def __init__(self, model: TaskModel, reward_scale: float) -> None:
        super().__init__()
        self.model, self._reward_scale = model, reward_scale
        policy = ["logits"] if model.task.choices else ["means", "deviations"]
        self.outputs = [*policy, "values", "rewards", "continuations", "latents", "next_latents"]

    def forward(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        model, discrete = self.model, self.model.task.choices
        latents = model.encode(observations)
        at_latents, at_actions = model.read(latents, actions.unsqueeze(-1) if discrete else actions)
        policies = model.policy(at_latents)
        return (
            *((policies,) if discrete else gaussian(policies)),
            model.bins.decode(model.value(at_latents)) / self._reward_scale,
            model.bins.decode(model.reward(at_actions)) / self._reward_scale,
            model.continuation(at_actions)[..., 0].sigmoid(),
            latents,
            model.next_latent(at_actions, latents),
        )


def as_onnx(model: TaskModel, reward_scale: float = 1.0) -> bytes:
    task, network, steps = model.task, _Windows(model, reward_scale), (2, model.settings.window)
    kind = torch.uint8 if task.is_image else torch.float32
    observations = torch.zeros(*steps, *task.observation_shape, dtype=kind)
    actions = (
        torch.zeros(steps, dtype=torch.int64) if task.choices else torch.zeros(*steps, task.action_width)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch.nn.functional")  # GroupNorm's check of its input.
        graph = to_onnx(network, {"observations": observations, "actions": actions}, network.outputs)
    return with_action_mask(graph, "logits", (steps[1], task.choices)) if task.masked else graph


def _table(tasks: Mapping[str, Mapping[str, Any]]) -> list[list[Any]]:
    rows: list[list[Any]] = [["env", "episodes", "score", "95% interval", "mean length", "normalised"]]
    for task in tasks.values():
        cut = f" ({task['cut_short']} cut short)" if task["cut_short"] else ""
        length, normalised = readable(task["mean_length"]) + cut, task.get("normalised", "-")
        rows.append(
            [task["env"], episodes_text(task), task["score"], interval_text(task), length, normalised]
        )
    return rows
