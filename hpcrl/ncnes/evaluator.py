"""The evaluator role: play the episodes that the coordinator names, and do a share of each update."""

import time

import numpy as np

from hpcrl.envs.atari import SEED_LIMIT
from hpcrl.ncnes import learning
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.messages import BEST, LEADING_MEAN, Change, Dismissal, Ready, Result, Task
from hpcrl.ncnes.model import Array, Policy, pack_model, unpack_model
from hpcrl.ncnes.players import make_player
from hpcrl.ncnes.population import Population, first_arrays
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.world import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop


class Evaluator:
    """The first one shares the coordinator's rank, and saves the population and the best model."""

    def __init__(self, job: Job, config: NcnesConfig) -> None:
        self._job, self._config = job, config
        self._node = finish(job.group.on_this_node())  # First: a rank that had failed would never come.
        self._player = make_player(config)
        self._architecture = self._player.architecture
        self._policies: dict[tuple[int, int], Policy] = {}
        self._population: Population
        if self._node.rank == 0:
            self._population = Population(config, self._starting_arrays())

    def run(self) -> Loop:
        job = self._job
        # A resume in one process brings back the old messages. The coordinator sends what it still needs.
        list(job.received(Task)), job.newest(Change), job.newest(Dismissal)
        yield from self._share_population()
        yield from self._apply(Change(generation=0, adopt=BEST))
        playing: Loop | None = None
        while not job.newest(Dismissal):
            if change := job.newest(Change):
                playing = None
                yield from self._apply(change)
            for task in job.received(Task):
                playing = self._play(task)
            yield next(playing, IDLE) if playing else IDLE
        self._player.close()

    def state(self) -> Tree:
        if self._job.index:
            return {}
        models = {"best": self._model(BEST), "model": self._model(LEADING_MEAN)}
        return {"population": self._population.arrays, **models}

    def _starting_arrays(self) -> dict[str, Array]:
        config, architecture = self._config, self._architecture
        needed = 2 * 4 * architecture.size * (2 * config.evolution.processes + 4)  # Twice, for a checkpoint.
        require_memory(needed, f"evolution.processes={config.evolution.processes} of {architecture}")
        samples, repeats = config.evolution.samples, config.evolution.repeats
        results = config.evolution.processes * samples * repeats * 2 * (48 + 24 * self._player.watched)
        require_memory(results, f"the results of evolution.samples={samples} x evolution.repeats={repeats}")
        if saved := self._job.saved():
            self._checked_policy(saved[0]["best"], f"run.dir={config.run.dir}", "Use a new run.dir.")
            return saved[0]["population"]
        if not config.run.init_from:
            return first_arrays(config, architecture, self._player.first_calibration())
        policy = self._checked_policy(
            read_model(config.run.init_from, "ncnes").model,
            f"run.init_from={config.run.init_from}",
            "Use the env.id and the policy settings that it was trained with.",
        )
        return first_arrays(config, architecture, policy.calibration, policy.weights)

    def _checked_policy(self, model: Tree, source: str, fix: str) -> Policy:
        architecture, policy = unpack_model(model)
        if architecture != self._architecture:
            ours = "other spaces" if str(architecture) == str(self._architecture) else self._architecture
            raise UsageError(f"{source} holds {architecture}, but {self._config.env.id} needs {ours}. {fix}")
        return policy

    def _share_population(self) -> Loop:
        """Move the arrays from the node's first rank into memory that all its ranks see."""
        node = self._node
        own = self._population.arrays if node.rank == 0 else {}
        forms = yield from node.broadcast({name: (array.shape, array.dtype) for name, array in own.items()})
        shared = {}
        for name, (shape, dtype) in forms.items():
            shared[name] = (yield from node.shared_array(shape, dtype)) if all(shape) else np.empty(shape)
            if own:
                shared[name][:] = own[name]
        self._population = Population(self._config, shared)
        yield from node.barrier()

    def _apply(self, change: Change) -> Loop:
        """Every node makes the same change to its copy, and its ranks divide the blocks among them."""
        job, node, population = self._job, self._node, self._population
        utility = None if change.fitness is None else np.stack([*map(learning.utilities, change.fitness)])
        measures = np.zeros((population.blocks, 2))  # A row a block, so that no sum depends on the ranks.
        for block in range(node.rank, population.blocks, node.size):
            population.change_block(change, utility, block)
            measures[block] = population.measure_block(block)
            yield None
        yield from node.sum(measures)
        if node.rank == 0:
            population.change_the_rest(change)
        yield from job.group.barrier()
        if job.index == 0:
            if change.adopt is not None:
                job.save_best(self._model(BEST))
            deviation, distance = measures.sum(axis=0).tolist()
            job.send(Ready(self._player.batch, self._player.watched, deviation, distance), "coordinator")
        yield None

    def _play(self, task: Task) -> Loop:
        began = time.monotonic()
        keys = [(task.ticket, subject) for subject in task.subjects.tolist()]
        # The same object for the same subject, which lets a player keep its folded network.
        self._policies = {
            key: self._policies.get(key) or self._population.policy(key[1], task.generation)
            for key in set(keys)
        }
        yield None
        episode_seeds = [self._episode_seed(task, row) for row in range(len(keys))]
        outcomes = yield from self._player.play([self._policies[key] for key in keys], episode_seeds)
        result = Result(task.ticket, self._job.index, task.rows, time.monotonic() - began, vars(outcomes))
        self._job.send(result, "coordinator")
        yield None

    def _episode_seed(self, task: Task, row: int) -> int:
        """The policies in a round's tests all meet the same starts, and training meets none of them."""
        subject, repeat = task.subjects[row], task.repeats[row]
        address: tuple[int | str, ...]
        if subject >= 0:
            address = "training", task.generation, *divmod(subject, self._config.evolution.samples), repeat
        else:
            address = task.stream, task.generation, repeat
        return int(seeds.stream(self._config.run.seed, *address).integers(SEED_LIMIT))

    def _model(self, subject: int) -> Tree:
        return pack_model(self._architecture, self._population.policy(subject))
