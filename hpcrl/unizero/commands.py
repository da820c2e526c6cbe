"""The `eval` and `export` commands."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from hpcrl.nn.optim import torch_device
from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl.gif import film_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap, print_results
from hpcrl.rl.scores import summarise_returns
from hpcrl.runtime.comm import launcher
from hpcrl.runtime.comm.world import on_every_rank
from hpcrl.runtime.errors import say
from hpcrl.runtime.report.progress import readable
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store import files
from hpcrl.runtime.store.models import read_model
from hpcrl.unizero import evaluation, memory, scores
from hpcrl.unizero.agent import Agent, saved_model, view_of
from hpcrl.unizero.config import EvalConfig, ExportConfig
from hpcrl.unizero.model import TaskModel, gaussian
from hpcrl.unizero.planner import Planner
from hpcrl.unizero.tasks import describe_task


def evaluate(run: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "unizero")
    # A search.simulations that is given here beats the eval.simulations that the run was trained with.
    asked = {"eval.simulations": None} if "search.simulations" in given else {}
    config = over_saved(EvalConfig, saved.settings, {**asked, **given})
    ranks = ParallelMap(config.run)
    starts = evaluation.start_seeds(config, "eval")

    def prepare() -> list[TaskModel]:
        model = saved_model(saved, config, torch_device(ranks.instance.device, ranks.instance.threads))
        views = [view_of(model, config.eval.task)] if config.eval.task else model.views
        for view in views:
            view.task.require_same(describe_task(config.env, view.task.id), source=run)
            roots = min(len(starts), evaluation.PLAYED_TOGETHER)
            memory.require_room_to_search(config, view.task, roots, config.eval_simulations)
        return views

    views = on_every_rank(ranks.world, prepare, doing="loading the model")
    agent = Agent(views[0], config)
    save_gif(
        ranks.world,
        config.eval.gif,
        lambda: film_episode(agent, agent.make_env, starts[0], max_steps=config.eval.max_steps),
    )

    def play(share: range) -> Iterator[tuple[int, evaluation.Episode]]:
        for place, view in enumerate(views):
            numbers = [number for number in share if number // len(starts) == place]
            for ended in evaluation.play(
                Planner(view, config), config, [starts[n % len(starts)] for n in numbers]
            ):
                yield from ((numbers[game], episode) for game, episode in ended.items())

    if episodes := ranks.map(play, len(views) * len(starts), "episodes"):
        tasks = {
            view.task.id: summarise_returns(episodes[place * len(starts) : (place + 1) * len(starts)])
            for place, view in enumerate(views)
        }
        returns, baselines = (
            {name: task["mean_return"] for name, task in tasks.items()},
            scores.baselines_of(config),
        )
        for name, value in scores.normalised(returns, baselines).items():
            tasks[name]["normalised"] = value
        ranges = dict.fromkeys(returns, (0.0, 1.0)) | dict(saved.model.get("ranges", ()))
        summary = {"score": scores.score(returns, baselines, ranges), "episodes": len(starts)}
        summary |= {"simulations": config.eval_simulations, **scores.summary(returns, baselines)}
        print_results(_table(tasks), {**summary, "tasks": tasks})


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "unizero")
    config = over_saved(ExportConfig, saved.settings, given)
    model = saved_model(saved, config, torch.device("cpu"))
    view, path = view_of(model, config.export.task), files.output_path(out, ".onnx")
    if launcher.rank():
        return
    files.write_output(path, as_onnx(view))
    say(f"Wrote {path}: the network of {view.task.id}, for windows of {config.model.window} steps.")
    if len(model.views) > 1 and not config.export.task:
        say(f"For another task, add export.task=, with one of {', '.join(config.env.tasks[1:])}.")


class _Windows(torch.nn.Module):
    """From observations [B, H, ...] and the actions after them to all that the model says at each step."""

    def __init__(self, model: TaskModel) -> None:
        super().__init__()
        self.model = model
        policy = ["logits"] if model.task.choices else ["means", "deviations"]
        self.outputs = [*policy, "values", "rewards", "continuations", "latents", "next_latents"]

    def forward(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        model, discrete = self.model, self.model.task.choices
        latents = model.encode(observations)
        at_latents, at_actions = model.read(latents, actions.unsqueeze(-1) if discrete else actions)
        policies = model.policy(at_latents)
        return (
            *((policies,) if discrete else gaussian(policies)),
            model.bins.decode(model.value(at_latents)),
            model.bins.decode(model.reward(at_actions)),
            model.continuation(at_actions)[..., 0].sigmoid(),
            latents,
            model.next_latent(at_actions, latents),
        )


def as_onnx(model: TaskModel) -> bytes:
    task, network, steps = model.task, _Windows(model), (2, model.settings.window)
    kind = torch.uint8 if task.is_image else torch.float32
    observations = torch.zeros(*steps, *task.observation_shape, dtype=kind)
    actions = (
        torch.zeros(steps, dtype=torch.int64) if task.choices else torch.zeros(*steps, task.action_width)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch.nn.functional")  # GroupNorm's check of its input.
        return to_onnx(network, {"observations": observations, "actions": actions}, network.outputs)


def _table(tasks: Mapping[str, Mapping[str, Any]]) -> list[list[Any]]:
    rows: list[list[Any]] = [["env", "episodes", "mean return", "95% interval", "mean length", "normalised"]]
    for name, task in tasks.items():
        interval = "-" if task["low"] is None else f"{readable(task['low'])} to {readable(task['high'])}"
        cut = f" ({task['cut_short']} cut short)" if task["cut_short"] else ""
        length = readable(task["mean_length"]) + cut
        rows.append(
            [name, task["episodes"], task["mean_return"], interval, length, task.get("normalised", "-")]
        )
    return rows
