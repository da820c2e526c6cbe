"""The `eval` command."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hpcrl.envs.atari import SEED_LIMIT
from hpcrl.ncnes.agent import NcnesAgent
from hpcrl.ncnes.config import EvalConfig
from hpcrl.ncnes.model import unpack_model
from hpcrl.ncnes.players import make_player
from hpcrl.rl.gif import Film, film_episode, save_gif
from hpcrl.rl.parallel_map import ParallelMap, print_results
from hpcrl.rl.statistics import standard_error
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.world import finish, on_every_rank
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model


def evaluate(run: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "ncnes")
    config = over_saved(EvalConfig, saved.settings, given)
    architecture, policy = unpack_model(saved.model)
    ranks = ParallelMap(config.run)
    player = on_every_rank(ranks.world, lambda: make_player(config), doing="making the environment")
    if player.architecture != architecture:
        raise UsageError(f"{config.env.id} no longer has the spaces that {run} was trained on. Restore them.")

    def play(numbers: range) -> Iterator[tuple[int, tuple[float, int]]]:
        for start in range(0, len(numbers), player.batch):
            batch = numbers[start : start + player.batch]
            starts = [episode_seed(config.run.seed, number) for number in batch]
            outcomes = finish(player.play([policy] * len(batch), starts))
            yield from zip(batch, zip(outcomes.scores, outcomes.steps, strict=True), strict=True)

    def film() -> Film:
        agent = NcnesAgent(saved, config)
        return film_episode(agent, agent.make_env, episode_seed(config.run.seed, 0))

    save_gif(ranks.world, config.eval.gif, film)
    results = ranks.map(play, config.eval.episodes or config.test.episodes, "episodes")
    player.close()
    if results is None:
        return
    scores, lengths = np.transpose(results)
    summary = {
        "env": config.env.id,
        "episodes": len(scores),
        "mean": float(scores.mean()),
        "standard_error": standard_error(scores),
        "min": float(scores.min()),
        "max": float(scores.max()),
        "mean_length": float(lengths.mean()),
    }
    headings = [name.replace("_", " ") for name in summary]
    cells = ["-" if value is None else value for value in summary.values()]
    print_results([headings, cells], summary | {"score": summary["mean"]})


def episode_seed(run_seed: int, number: int) -> int:
    return int(seeds.stream(run_seed, "eval", number).integers(SEED_LIMIT))
