"""The evaluator role: play the episodes that the coordinator names, and do a share of each update."""

import time

import numpy as np

from hpcrl.envs.closing import closing_on_error
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.episodes import EpisodeRunner, episode_seed
from hpcrl.ncnes.learning import nes
from hpcrl.ncnes.learning.population import Population, initial_arrays
from hpcrl.ncnes.networks.architecture import Array, Individual, from_record, to_record
from hpcrl.ncnes.roles.messages import BEST, MEAN_POLICY, Ready, Result, Shutdown, Task, Update
from hpcrl.rl.evaluation.best import BestModel
from hpcrl.rl.info import training_log
from hpcrl.rl.model import Earlier, earlier_model
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import IDLE, Loop


class Evaluator:
    """One on each rank. The first shares the coordinator's, and saves the population and the best model."""

    saves_within_steps = True  # Playing changes no state that is saved.

    def __init__(self, job: Job, config: NcnesConfig) -> None:
        self._job, self._config = job, config
        self._node = finish(job.group.on_this_node())  # First: a rank that had failed would never come.
        self._runner = EpisodeRunner(config, training_log(job, config.env, config.env.id))
        self._architecture = self._runner.architecture
        self._individuals: dict[tuple[int, int], Individual] = {}
        with closing_on_error(self):
            self._is_masked = job.index == 0 and self._runner.has_masks()  # Or it has given one since.
            if self._node.rank == 0:
                earlier = earlier_model(job, config.run, "ncnes", role="evaluator")
                self._population = Population(config, self._starting_arrays(earlier))
                if earlier and not earlier.is_pretrained and config.env.masks:
                    self._is_masked |= earlier.model.spaces.masked
            if job.index == 0:
                self._best = BestModel(job, self._model(BEST))

    def run(self) -> Loop:
        job = self._job
        yield from self._share_population()
        yield from self._apply(Update(generation=0, new_best=BEST))
        playing: Loop | None = None
        while not job.newest(Shutdown):
            if update := job.newest(Update):
                playing = None
                yield from self._apply(update)
            for task in job.received(Task):
                playing = self._play(task)
            yield next(playing, IDLE) if playing else IDLE

    def close(self) -> None:
        self._runner.envs.close()

    def state(self) -> Tree:
        if self._job.index:
            return {}
        return {
            "population": self._population.arrays,
            "best": self._best.model,
            "model": self._model(MEAN_POLICY),
        }

    def _starting_arrays(self, earlier: Earlier | None) -> dict[str, Array]:
        """Return the population's arrays: a checkpoint's, or new ones, perhaps around run.init_from."""
        config, architecture = self._config, self._architecture
        needed = 2 * 4 * architecture.size * (2 * config.evolution.processes + 4)  # Twice, for a checkpoint.
        require_memory(needed, f"evolution.processes={config.evolution.processes} of {architecture}")
        samples, repeats = config.evolution.samples, config.evolution.repeats
        episodes = config.evolution.processes * samples * repeats
        results = episodes * 2 * (48 + 24 * architecture.normalised_inputs)
        require_memory(results, f"the results of evolution.samples={samples} x evolution.repeats={repeats}")
        if not earlier:
            return initial_arrays(config, architecture, self._runner.initial_normalisation())
        individual = self._checked_individual(earlier)
        if earlier.is_pretrained:
            return initial_arrays(config, architecture, individual.normalisation, individual.weights)
        return self._job.saved()[0]["population"]

    def _checked_individual(self, earlier: Earlier) -> Individual:
        (theirs, individual), ours = from_record(earlier.model), self._architecture
        if theirs.values != ours.values:
            task = self._config.env.id
            raise UsageError(f"{earlier.source} holds {theirs}, but {task} needs {ours}. {earlier.fix}")
        theirs.spaces.require_same(ours.spaces, source=earlier.source, fix=earlier.fix)
        return individual

    def _share_population(self) -> Loop:
        """Move the arrays from the node's first rank into memory that all its ranks see."""
        node = self._node
        own = self._population.arrays if node.rank == 0 else {}
        layouts = yield from node.broadcast({name: (array.shape, array.dtype) for name, array in own.items()})
        shared = {}
        for name, (shape, dtype) in layouts.items():
            shared[name] = (yield from node.shared_array(shape, dtype)) if all(shape) else np.empty(shape)
            if own:
                shared[name][:] = own[name]
        self._population = Population(self._config, shared)
        yield from node.barrier()

    def _apply(self, update: Update) -> Loop:
        """Apply an update to this node's copy of the population, whose blocks its ranks divide among them."""
        job, node, population = self._job, self._node, self._population
        utility = None
        if update.fitness is not None:
            utility = np.stack([nes.utilities(fitness) for fitness in update.fitness])
        measures = np.zeros((population.blocks, 2))  # A row a block, so that no sum depends on the ranks.
        for block in range(node.rank, population.blocks, node.size):
            population.update_block(update, utility, block)
            measures[block] = population.measure_block(block)
            yield None
        yield from node.sum(measures)
        if node.rank == 0:
            population.finish_update(update)
        # This is also the barrier after which every node holds the new distributions.
        self._is_masked |= yield from job.group.any(self._runner.envs.gave_masks)
        if job.index == 0:
            if update.new_best is not None:
                self._best.replace(self._model(BEST))
            deviation, distance = measures.sum(axis=0).tolist()
            ready = Ready(len(self._runner.envs), self._architecture.normalised_inputs, deviation, distance)
            job.send(ready, "coordinator")
        yield None

    def _play(self, task: Task) -> Loop:
        began = time.monotonic()
        keys = [(task.round_number, individual_id) for individual_id in task.ids.tolist()]
        # The same object for the same individual, by which the runner knows that it can keep its policy.
        self._individuals = {
            key: self._individuals.get(key) or self._population.individual(key[1], task.generation)
            for key in set(keys)
        }
        yield None
        seeds = [self._episode_seed(task, row) for row in range(len(keys))]
        columns = yield from self._runner.run([self._individuals[key] for key in keys], seeds)
        seconds, infos = time.monotonic() - began, self._runner.last_infos
        result = Result(task.round_number, self._job.index, task.rows, seconds, columns, infos)
        self._job.send(result, "coordinator")
        yield None

    def _episode_seed(self, task: Task, row: int) -> int:
        """Return a row's seed. A round's tests all get the same seeds, and training gets none of them."""
        run_seed, repeat = self._config.run.seed, task.repeats[row]
        if task.ids[row] < 0:
            return episode_seed(run_seed, task.seed_stream, task.generation, repeat)
        process, number = divmod(task.ids[row], self._config.evolution.samples)
        start = 0 if self._config.evolution.same_starts else number
        return episode_seed(run_seed, "training", task.generation, process, start, repeat)

    def _model(self, individual_id: int) -> Tree:
        individual = self._population.individual(individual_id)
        masked = self._is_masked or self._runner.envs.gave_masks
        return to_record(self._architecture, individual, masked=masked).tree()
