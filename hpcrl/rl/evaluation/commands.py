"""The `eval` command: scoring one or several trained models, over any number of ranks."""

import contextlib
import dataclasses
import functools
import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hpcrl.envs.batch import EnvBatch, EnvList
from hpcrl.envs.closing import closing_on_signals
from hpcrl.envs.simulators import current
from hpcrl.envs.simulators.division import run_with_copies
from hpcrl.rl.episodes import ENVS_PER_RANK, Episode, episode_seeds, run_episodes, with_failures_scored
from hpcrl.rl.evaluation.gif import record_episode, save_gif
from hpcrl.rl.evaluation.parallel_map import ParallelMap, print_results
from hpcrl.rl.evaluation.scores import Summary, interval_text, known_bounds, summary_table, task_summary
from hpcrl.rl.evaluation.statistics import mean_interval
from hpcrl.rl.info import InfoLog
from hpcrl.rl.policy import Agent
from hpcrl.rl.settings import FEWEST_EPISODES, EvalCommand, Prepare, as_given, logged_keys
from hpcrl.runtime import catalogue
from hpcrl.runtime.application import import_code
from hpcrl.runtime.comm.connection import connect
from hpcrl.runtime.comm.group import finish, on_every_rank
from hpcrl.runtime.errors import EXIT_FINISHED, Fault, UsageError
from hpcrl.runtime.runner.experiment import TASK_KEYS
from hpcrl.runtime.runner.resolve import changes, over_saved
from hpcrl.runtime.settings import Config
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.files import user_path
from hpcrl.runtime.store.models import SavedModel, load_agent, read_model

# These say how an agent meets its task, and leave the meaning of a return as it is.
AGENTS_OWN_KEYS: tuple[str, ...] = "env.frames", "env.curriculum", "env.action_repeat", "env.log", "env.slow"
AGENTS_OWN_KEYS += "env.workdir", "env.max_failures", "env.step_seconds"
# These change only some tasks, whose names then say so.
VARIANT_KEYS = "env.atari_keywords", "env.drop", "env.masks"
NO_LIMIT = 2**62  # Steps, for an application that has no eval.max_steps.


class Evaluation(NamedTuple):
    table: Sequence[Sequence[Any]]  # Headings, and then rows.
    summary: Summary  # Has score, low, high and episodes.


EvaluateModel = Callable[[SavedModel, Any, ParallelMap], Evaluation | None]


def evaluate(
    runs: Sequence[str],
    given: Mapping[str, Any],
    *,
    app: str,
    settings: type[Config],
    evaluate_model: EvaluateModel,
    prepare: Prepare = as_given,
) -> None:
    """Evaluate each run with the given settings laid over its own. See `evaluate_models`."""
    models = read_models(runs, given, app)
    configs = [
        over_saved(settings, saved.settings, _with_enough_episodes(saved, prepare(saved.settings, given)))
        for saved in models
    ]
    evaluate_models(runs, models, configs, evaluate_model)


def _with_enough_episodes(saved: SavedModel, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The few episodes that chose a model during training are too few to report it by."""
    in_training = saved.settings.get("eval", {}).get("episodes")
    is_few = in_training is not None and in_training < FEWEST_EPISODES
    return {"eval.episodes": FEWEST_EPISODES, **given} if is_few else given


def read_models(runs: Sequence[str], given: Mapping[str, Any], app: str) -> list[SavedModel]:
    for key in ("eval.gif", "eval.picture"):
        if len(runs) > 1 and given.get(key):
            raise UsageError(f"{key} names one file, so give one run with it.")
    return [read_model(run, app) for run in runs]


def evaluate_models(
    runs: Sequence[str],
    models: Sequence[SavedModel],
    configs: Sequence[Config],
    evaluate_model: EvaluateModel,
) -> None:
    """Print a table and one line of JSON for the runs' models.

    Every rank calls `evaluate_model(saved, config, ranks)`, which returns None on all but the first.
    """
    _require_one_task(runs, configs)

    def work() -> int:
        ranks = ParallelMap(configs[0].run)
        results = [
            evaluate_model(saved, config, ranks) for saved, config in zip(models, configs, strict=True)
        ]
        if evaluations := [result for result in results if result]:
            print_results(*(evaluations[0] if len(runs) == 1 else _combine(runs, models, evaluations)))
        return EXIT_FINISHED

    directory = user_path(runs[0])
    takes_folders = directory.is_dir() and os.access(directory, os.W_OK)
    with closing_on_signals():
        run_with_copies(connect(), configs[0], directory if takes_folders else None, work)


def evaluate_agents(runs: Sequence[str], given: Mapping[str, Any], *, app: str | None = None) -> None:
    """The whole command, for an application whose agent is an `Agent`. See `rl.settings.eval_command`.

    app: whose runs they must be. By default, that of the first.
    """
    app = app or read_model(runs[0]).app
    owner = catalogue.find(app)
    commands = [command for command in owner.commands if isinstance(command, EvalCommand)] if owner else []
    if not commands:
        raise UsageError(f"{runs[0]} belongs to {app}. Use the eval command of that application.")
    command = commands[0]
    assert command.settings
    evaluate_model = functools.partial(_evaluate_tasks, command, given)
    evaluate(
        runs,
        given,
        app=app,
        settings=command.settings,
        evaluate_model=evaluate_model,
        prepare=command.prepare,
    )


def _evaluate_tasks(
    command: EvalCommand, given: Mapping[str, Any], saved: SavedModel, config: Any, ranks: ParallelMap
) -> Evaluation | None:
    if name := command.evaluate_by(config):
        return import_code(name)(given, saved, config, ranks)
    device, threads = ranks.instance.device, ranks.instance.threads
    saved = dataclasses.replace(saved, settings=config.model_dump(), device=device, threads=threads)
    agents = on_every_rank(
        ranks.world, lambda: _load_agents(command, saved, config), doing="loading the model"
    )
    first = next(iter(agents.values()))
    is_count_given = given.get("eval.episodes") is not None
    count = config.eval.episodes if is_count_given else first.episodes or config.eval.episodes
    seeds = first.seeds(count) if first.seeds else episode_seeds(config.run.seed, "eval", count)
    max_steps = getattr(config.eval, "max_steps", NO_LIMIT)
    save_gif(ranks.world, config.eval.gif, lambda: record_episode(first, seeds[0], max_steps))
    logs = {
        task: InfoLog(task, logged_keys(config.env, task), must_appear="env.log" in given) for task in agents
    }
    episodes = _play_tasks(ranks, agents, logs, seeds, max_steps)
    if not episodes:
        return None
    for task, played in episodes.items():
        if all(episode.failed for episode in played):
            raise Fault(f"all {len(played):,} episodes of {task} failed, so the model has no score.")
    episodes = {task: with_failures_scored(played) for task, played in episodes.items()}
    if command.report:
        return import_code(command.report)(config, episodes)
    env = config.env
    summary = task_summary((_task_names(env) or [env.id])[0], env.id, episodes[env.id], logs[env.id].keys)
    return Evaluation(summary_table(summary), summary)


def _load_agents(command: EvalCommand, saved: SavedModel, config: Any) -> dict[str, Agent]:
    """Return the agent of each task to play, by its id, once its environment is known to fit the model."""
    if command.load_tasks:
        agents = import_code(command.load_tasks)(saved, config)
    else:
        agents = {config.env.id: load_agent(saved, None)}
    for task, agent in agents.items():
        with contextlib.closing(_make_envs(task, agent, 1)) as envs:
            declared = envs.declared_spaces()
        agent.spaces.require_same(declared, source=str(saved.path), fix=f"Check env.options for {task}.")
    return agents


def _make_envs(task: str, agent: Agent, episodes: int) -> EnvBatch:
    most = ENVS_PER_RANK
    if current.copies:
        world = connect()
        if not (most := current.copies.take_share(world.rank, world.size)):
            raise UsageError("hpcrl has more ranks than the solver has copies. Start it on one rank.")
    elif agent.make_envs:
        return agent.make_envs(episodes)
    return EnvList(task, agent.make_env, min(episodes, most), agent.spaces, masked=agent.masked)


def _play_tasks(
    ranks: ParallelMap,
    agents: Mapping[str, Agent],
    logs: Mapping[str, InfoLog],
    seeds: Sequence[int],
    max_steps: int,
) -> dict[str, list[Episode]] | None:
    """Play an episode of each task from each seed. The first rank gets them all, and the others None."""
    count = len(seeds)

    def play(share: range) -> Iterator[tuple[int, Episode]]:
        for place, (task, agent) in enumerate(agents.items()):
            numbers = [number for number in share if number // count == place]
            if not numbers:
                continue
            with contextlib.closing(_make_envs(task, agent, len(numbers))) as envs:
                for start in range(0, len(numbers), len(envs)):  # In rounds, so that progress shows.
                    some = numbers[start : start + len(envs)]
                    own_seeds = [seeds[number % count] for number in some]
                    episodes = finish(run_episodes(agent.policy, envs, own_seeds, max_steps, log=logs[task]))
                    yield from zip(some, episodes, strict=True)

    # A vector environment needs consecutive seeds. Several tasks are dealt out, since some may be slow.
    episodes = ranks.map(play, len(agents) * count, "episodes", in_blocks=len(agents) == 1)
    if not episodes:
        return None
    return {task: episodes[place * count : (place + 1) * count] for place, task in enumerate(agents)}


def _require_one_task(runs: Sequence[str], configs: Sequence[Config]) -> None:
    advice = "Scores of different tasks have no mean: evaluate them apart, or compare them with hpcrl report."
    for run, config in zip(runs[1:], configs[1:], strict=True):
        for key, (first, other) in changes(config, configs[0].model_dump(mode="json")).items():
            is_of_env = key.startswith("env.") and key not in AGENTS_OWN_KEYS + VARIANT_KEYS
            if is_of_env or key in (*TASK_KEYS, "eval.max_steps"):
                raise UsageError(f"{runs[0]} has {key}={show(first)}, and {run} has {show(other)}. {advice}")
        first, other = ("; ".join(_task_names(getattr(one, "env", None))) for one in (configs[0], config))
        if first != other:
            raise UsageError(f"{runs[0]} plays {first}, and {run} plays {other}. {advice}")


def _task_names(env: Any) -> list[str]:
    """An application of the user's own may have a section without them."""
    return env.task_names() if hasattr(env, "task_names") else []


def _combine(
    runs: Sequence[str], models: Sequence[SavedModel], evaluations: Sequence[Evaluation]
) -> Evaluation:
    """Return a row for each run and one for their mean. Runs of one seed and settings are one sample."""
    summaries = [
        {"run": run, **evaluation.summary} for run, evaluation in zip(runs, evaluations, strict=True)
    ]
    repeats = defaultdict(list)
    for saved, summary in zip(models, summaries, strict=True):
        settings = saved.settings | {"run": saved.settings["run"]["seed"]}
        repeats[json.dumps(settings, sort_keys=True)].append(summary["score"])
    scores = [statistics.fmean(same) for same in repeats.values()]
    low, high = mean_interval(scores, known_bounds(summaries))
    episodes = sum(summary["episodes"] for summary in summaries)
    total = {"score": statistics.fmean(scores), "low": low, "high": high, "episodes": episodes}
    total["seeds"] = len(scores)
    label = f"mean of {len(scores)}" + (" (repeats count once)" if len(scores) < len(runs) else "")
    rows = [
        [summary["run"], summary["episodes"], summary["score"], interval_text(summary)]
        for summary in [*summaries, {"run": label, **total}]
    ]
    return Evaluation([["run", "episodes", "score", "95% interval"], *rows], total | {"runs": summaries})
