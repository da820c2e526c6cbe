"""The `eval` command: scoring one or several trained models, over any number of ranks."""

import dataclasses
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hpcrl.envs.batch import EnvBatch, EnvList
from hpcrl.rl.episodes import ENVS_PER_RANK, Episode, episode_seeds, run_episodes
from hpcrl.rl.gif import record_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap, print_results
from hpcrl.rl.policy import Agent, Policy
from hpcrl.rl.scores import Summary, interval_text, summarise, summary_table
from hpcrl.rl.statistics import mean_interval
from hpcrl.runtime import catalogue
from hpcrl.runtime.comm.world import finish, on_every_rank
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.settings import Config
from hpcrl.runtime.store.models import SavedModel, load_agent, read_model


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
) -> None:
    """Evaluate each run with the given settings laid over its own. See `evaluate_models`."""
    models = read_models(runs, given, app)
    configs = [over_saved(settings, saved.settings, given) for saved in models]
    evaluate_models(runs, models, configs, evaluate_model)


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
    ranks = ParallelMap(configs[0].run)
    results = [evaluate_model(saved, config, ranks) for saved, config in zip(models, configs, strict=True)]
    if evaluations := [result for result in results if result]:
        print_results(*(evaluations[0] if len(runs) == 1 else _combine(runs, evaluations)))


def play_on_all_ranks(
    ranks: ParallelMap,
    policy: Policy,
    make_envs: Callable[[int], EnvBatch],
    seeds: Sequence[int],
    max_steps: int,
) -> list[Episode] | None:
    """Play an episode from each seed. The first rank gets them all, in order, and the others None.

    `make_envs` is given the number of episodes that this rank will play, and may return fewer environments.
    """

    def play(share: range) -> Iterator[tuple[int, Episode]]:
        if not share:
            return
        envs = make_envs(len(share))
        for first in range(0, len(share), len(envs)):
            numbers = share[first : first + len(envs)]
            episodes = finish(run_episodes(policy, envs, seeds[numbers.start : numbers.stop], max_steps))
            yield from zip(numbers, episodes, strict=True)
        envs.close()

    return ranks.map(play, len(seeds), "episodes", in_blocks=True)


def evaluation_of(env_id: str, episodes: Sequence[Episode] | None, **options: bool) -> Evaluation | None:
    """Return the table and summary of what `play_on_all_ranks` returned. `options` go to `summarise`."""
    if not episodes:
        return None
    summary = {"env": env_id, **summarise(episodes, **options)}
    return Evaluation(summary_table(summary), summary)


def evaluate_agents(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    """The whole command, for an application whose agent is an `Agent`. See `rl.settings.eval_command`."""
    name = read_model(runs[0]).app
    app = catalogue.find(name)
    commands = [command for command in app.commands if command.name == "eval"] if app else []
    if not commands or commands[0].run != f"{__name__}:evaluate_agents":
        raise UsageError(f"{runs[0]} belongs to {name}. Use the eval command of that application.")
    assert commands[0].settings
    evaluate(runs, given, app=name, settings=commands[0].settings, evaluate_model=_evaluate_agent)


def _evaluate_agent(saved: SavedModel, config: Any, ranks: ParallelMap) -> Evaluation | None:
    saved = dataclasses.replace(saved, settings=config.model_dump())
    agent = on_every_rank(ranks.world, lambda: load_agent(saved, None), doing="loading the model")
    assert isinstance(agent, Agent)
    seeds = episode_seeds(config.run.seed, "eval", config.eval.episodes)
    max_steps = config.eval.max_steps
    save_gif(ranks.world, config.eval.gif, lambda: record_episode(agent, seeds[0], max_steps))

    def make_envs(episodes: int) -> EnvList:
        return EnvList(config.env.id, agent.make_env, min(episodes, ENVS_PER_RANK), agent.spaces)

    return evaluation_of(config.env.id, play_on_all_ranks(ranks, agent.policy, make_envs, seeds, max_steps))


def _combine(runs: Sequence[str], evaluations: Sequence[Evaluation]) -> Evaluation:
    """Return a row for each run and one for their mean, whose interval counts a run as one sample."""
    summaries = [
        {"run": run, **evaluation.summary} for run, evaluation in zip(runs, evaluations, strict=True)
    ]
    scores = [summary["score"] for summary in summaries]
    low, high = mean_interval(scores)
    episodes = sum(summary["episodes"] for summary in summaries)
    total = {"score": statistics.fmean(scores), "low": low, "high": high, "episodes": episodes}
    rows = [
        [summary["run"], summary["episodes"], summary["score"], interval_text(summary)]
        for summary in [*summaries, {"run": f"mean of {len(runs)}", **total}]
    ]
    return Evaluation([["run", "episodes", "score", "95% interval"], *rows], total | {"runs": summaries})
