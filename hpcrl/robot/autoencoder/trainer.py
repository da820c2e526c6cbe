"""The autoencoder's trainer. Each holds a share of the sequences, and all step as one."""

import itertools
import math

import numpy as np
import torch

from hpcrl.nn.distributed import all_reduce_gradients, all_reduce_mean, data_parallel
from hpcrl.nn.optim import FlatAdamW, load_weights, torch_device
from hpcrl.rl.evaluation.best import BestModel
from hpcrl.rl.model import Earlier, earlier_model
from hpcrl.robot.autoencoder import layers, tracking, validation
from hpcrl.robot.autoencoder.config import APP_NAME, AutoencoderConfig
from hpcrl.robot.autoencoder.dataset import Dataset
from hpcrl.robot.autoencoder.gradient import Gradient
from hpcrl.robot.autoencoder.model import OUTPUT_SIDE, Autoencoder
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.heap import keep_freed_memory
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop

MEAN_FRAMES = 500


class Trainer:
    """A sample is three consecutive frames, or one where the sequences are too short for that."""

    def __init__(self, job: Job, config: AutoencoderConfig) -> None:
        self._job, self._config = job, config
        self._dataset = Dataset.open(config.dataset.dir, by_episode=config.dataset.by_episode)
        dataset, mine = self._dataset, slice(job.index, None, job.group.size)
        frames = dataset.sequence_shape[0]
        self._clip = 3 if frames >= 3 else 1  # Frames in a sample.
        self._count = len(range(config.learning.batch)[mine])  # This trainer's samples in a batch.
        self._starts = frames - self._clip + 1
        self._updates_in_epoch = math.ceil(
            len(dataset.splits["train"]) * self._starts / config.learning.batch
        )
        self._check()
        # Before any is read, or the node would run out of memory before its ranks' needs were added up.
        used = len(dataset.splits["train"]) + len(dataset.splits["validation"])
        dataset.require_room_for(used * job.count_on_node("trainer") // job.group.size)
        self._images = dataset.read(dataset.splits["train"][mine]).images
        self._held_out = dataset.read(dataset.splits["validation"][mine])

        keep_freed_memory()
        self._device = torch_device(job.device, job.threads)
        torch.manual_seed(int(seeds.stream(config.run.seed, "weights").integers(2**63)))
        self._network = Autoencoder(config.model, dataset.settings["camera"]).to(self._device)
        torch.manual_seed(int(job.random_stream("noise").integers(2**63)))
        self._optimiser = FlatAdamW(self._network)
        self._gradient = Gradient(self._network, self._images, config, self._device)
        self._best = BestModel(job, {}, conditions=repr(config.velocity_weight))
        if earlier := earlier_model(job, config.run, APP_NAME):
            self._go_on_from(earlier)
        elif config.model.background == "mean":  # From the same sequences on every rank.
            images = dataset.read(np.sort(dataset.splits["train"])[: math.ceil(MEAN_FRAMES / frames)]).images
            self._network.decoder.start_from(torch.from_numpy(images).flatten(0, 1))

    def run(self) -> Loop:
        return data_parallel(self._job, self._config.run, self._train())

    def _train(self) -> Loop:
        job, optimiser, learning = self._job, self._optimiser, self._config.learning
        self._offer(None)
        self._best.write()
        validated_at = None
        while True:
            # The first trainer's progress sets the rate, or the models would drift apart.
            mine = np.array([job.stopping, job.progress if job.index == 0 else 0], np.float64)
            stop, progress = yield from job.group.sum(mine)
            if stop or progress >= 1:
                break
            self._add_gradient()
            yield from all_reduce_gradients(job.group, optimiser)
            optimiser.step(learning.rate * (1 - (1 - learning.final_rate_share) * progress))
            job.advance(steps=learning.batch, updates=1)
            if optimiser.steps % self._updates_in_epoch == 0:
                yield from self._validate()
                validated_at = optimiser.steps
            yield None
        if progress >= 1 and validated_at != optimiser.steps:
            yield from self._validate()
        self._offer(None)

    def state(self) -> Tree:
        if self._job.index:
            return {}
        return {
            "model": self._network.model().tree(),
            "optimiser": self._optimiser.state(),
            "best": self._best.model,
            "dataset": self._dataset.identity,
        }

    def _check(self) -> None:
        config, dataset, ranks = self._config, self._dataset, self._job.group.size
        if config.velocity_weight and self._clip < 3:
            raise UsageError(
                f"the velocity loss needs three frames, and the sequences of {config.dataset.dir} have "
                "fewer. Set learning.velocity_weight=0."
            )
        if ranks > len(dataset.splits["train"]):
            raise UsageError(
                f"{config.dataset.dir} has too few sequences for {ranks} ranks. Use fewer ranks."
            )
        blocks = layers.encoder_blocks(config.model)
        sides = zip(*(layers.map_sides(blocks, side) for side in dataset.sequence_shape[2:]), strict=True)
        maps = sum(
            block.channels * math.prod(pair) * (3 + 4 * block.pooled)
            for block, pair in zip(blocks, sides, strict=True)
        )
        if self._job.device == "cpu":
            needed = 4 * self._count * self._clip * (maps + OUTPUT_SIDE**2 * 300 * config.model.width)
            require_memory(needed, f"learning.batch={config.learning.batch}")

    def _go_on_from(self, earlier: Earlier) -> None:
        config = self._config
        theirs = config.model_dump(mode="json") | {"model": earlier.model.architecture["model"]}
        resolve.refuse_fixed_changes(config, theirs, source=earlier.source, fix=earlier.fix)
        load_weights(self._network, earlier.model.weights)
        if earlier.is_pretrained:
            return
        state = self._job.saved()[0]
        if state["dataset"] != self._dataset.identity:
            raise UsageError(
                f"{config.run.dir} was trained on another dataset than {config.dataset.dir}. Use that one, "
                f"or start a new run.dir with run.init_from={config.run.dir}."
            )
        self._optimiser.restore(state["optimiser"])

    def _add_gradient(self) -> None:
        job, config = self._job, self._config
        epoch, position = divmod(self._optimiser.steps, self._updates_in_epoch)
        rng = seeds.stream(config.run.seed, "order", epoch, job.index)
        order = rng.permutation(len(self._images) * self._starts)
        samples = order.take(np.arange(self._count) + position * self._count, mode="wrap")
        sequences, starts = np.divmod(samples[:, None], self._starts)
        job.metrics.average(**self._gradient.add(sequences, starts + np.arange(self._clip)))
        job.metrics.record(epoch=epoch + 1)

    def _validate(self) -> Loop:
        """Log the validation sequences' losses and tracking errors, and keep the model if it is best."""
        job, names = self._job, self._dataset.keypoint_names
        norms = [buffer for buffer in self._network.buffers() if buffer.is_floating_point()]
        yield from all_reduce_mean(job.group, norms)  # Each trainer's have seen only its own share.
        own = yield from validation.measure(
            self._network, self._held_out.images, self._config.velocity_weight
        )
        shares = yield from job.group.gather((*own, list(self._held_out.keypoints)))
        if job.index:
            return
        all_losses, points, keypoints = (list(itertools.chain(*parts)) for parts in zip(*shares, strict=True))
        frames = tracking.first_frames(self._dataset.sequence_shape[0])
        found = np.concatenate([sequence[frames] for sequence in points])
        true = np.concatenate([sequence[frames] for sequence in keypoints])
        metrics = {f"eval/{name}": loss for name, loss in validation.mean_losses(all_losses).items()}
        errors = {kind: tracking.fit(found, true, kind).errors for kind in tracking.MAPS}
        metrics |= {
            f"{kind}_error/{name}": errors[kind][j] for kind in errors for j, name in enumerate(names)
        }
        metrics["eval/score"] = -metrics["eval/loss"]
        metrics["eval/tracked"] = sum(tracking.tracked(errors["affine"], names).values())
        job.metrics.record(**metrics)
        job.metrics.end_row()
        self._offer(metrics["eval/loss"])

    def _offer(self, loss: float | None) -> None:
        self._best.offer(self._network.model().tree() | {"loss": loss}, None if loss is None else -loss)
