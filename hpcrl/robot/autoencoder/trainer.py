"""The autoencoder's trainer. Each holds a share of the sequences, and all step as one."""

import math
from collections import Counter

import numpy as np
import torch

from hpcrl.nn.heap import keep_freed_memory
from hpcrl.nn.optim import FlatAdamW, torch_device
from hpcrl.robot.autoencoder import layers, tracking, validation
from hpcrl.robot.autoencoder.config import APP_NAME, AutoencoderConfig
from hpcrl.robot.autoencoder.model import OUTPUT_SIDE, Autoencoder, losses
from hpcrl.robot.dataset import Dataset
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop

MEAN_FRAMES = 500


class Trainer:
    """A sample is three consecutive frames, or one where the sequences are too short for that."""

    def __init__(self, job: Job, config: AutoencoderConfig) -> None:
        self._job, self._config, self._dataset = job, config, Dataset.open(config.dataset.dir)
        dataset, mine = self._dataset, slice(job.index, None, job.group.size)
        frames = dataset.sequence_shape[0]
        self._clip, self._count = 3 if frames >= 3 else 1, len(range(config.learning.batch)[mine])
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
        self._best: Tree = {}
        if saved := job.saved():
            self._resume(saved[0])
        elif source := config.run.init_from:
            earlier = read_model(source, APP_NAME)
            resolve.refuse_fixed_changes(
                config, earlier.settings, source=source, fix="Use its model.* settings."
            )
            self._network.restore(earlier.model)
        elif config.model.background == "mean":  # From the same sequences on every rank.
            images = dataset.read(np.sort(dataset.splits["train"])[: math.ceil(MEAN_FRAMES / frames)]).images
            self._network.decoder.start_from(torch.from_numpy(images).flatten(0, 1))

    def run(self) -> Loop:
        job, optimiser, learning = self._job, self._optimiser, self._config.learning
        self._keep(self._best or self._network.tree() | {"loss": None})
        validated_at = None
        while True:
            # The first trainer's progress sets the rate, or the models would drift apart.
            mine = np.array([job.stopping, job.progress if job.index == 0 else 0], np.float64)
            stop, progress = yield from job.group.sum(mine)
            if stop or progress >= 1:
                break
            self._add_gradient()
            yield from optimiser.sum_gradient(job.group)
            optimiser.step(learning.rate * (1 - (1 - learning.final_rate_share) * progress))
            job.advance(steps=learning.batch, updates=1)
            if optimiser.steps % self._updates_in_epoch == 0:
                yield from self._validate()
                validated_at = optimiser.steps
            yield None
        if progress >= 1 and validated_at != optimiser.steps:
            yield from self._validate()
        elif self._best["loss"] is None:  # Until something has a loss, the newest is the best guess.
            self._keep(self._network.tree() | {"loss": None})

    def state(self) -> Tree:
        if self._job.index:
            return {}
        about = {"dataset": self._dataset.identity, "velocity_weight": self._config.velocity_weight}
        return {
            "model": self._network.tree(),
            "optimiser": self._optimiser.state(),
            "best": self._best,
            **about,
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

    def _resume(self, state: Tree) -> None:
        if state["dataset"] != self._dataset.identity:
            raise UsageError(
                f"{self._config.run.dir} was trained on another dataset than {self._config.dataset.dir}. Use "
                f"that one, or start a new run.dir with run.init_from={self._config.run.dir}."
            )
        self._network.restore(state["model"])
        self._optimiser.restore(state["optimiser"])
        self._best = state["best"]
        if state["velocity_weight"] != self._config.velocity_weight:
            self._best["loss"] = None  # It cannot be compared with the losses to come.

    def _add_gradient(self) -> None:
        job, config = self._job, self._config
        epoch, position = divmod(self._optimiser.steps, self._updates_in_epoch)
        order = seeds.stream(config.run.seed, "order", epoch, job.index).permutation(
            len(self._images) * self._starts
        )
        samples = order.take(np.arange(self._count) + position * self._count, mode="wrap")
        sequences, starts = np.divmod(samples[:, None], self._starts)
        clips = torch.from_numpy(self._images[sequences, starts + np.arange(self._clip)]).to(self._device)
        errors, points = self._network(clips, config.learning.noise)
        found = losses(errors, points, config.velocity_weight)
        (found["loss"] * (self._count / config.learning.batch)).backward()
        job.metrics.average(**{name: loss.item() for name, loss in found.items()})
        job.metrics.record(epoch=epoch + 1)

    def _validate(self) -> Loop:
        job, names = self._job, self._dataset.keypoint_names
        for buffer in self._network.buffers():  # Each trainer's norms have seen only its own share.
            if buffer.is_floating_point():
                buffer.copy_(torch.from_numpy((yield from job.group.mean(buffer.cpu().numpy().copy()))))
        sums, points = yield from validation.measure(
            self._network, self._held_out.images, self._config.velocity_weight
        )
        shares = yield from job.group.gather((sums, points, list(self._held_out.keypoints)))
        if job.index:
            return
        totals: Counter[str] = Counter()
        for share in shares:
            totals.update(share[0])
        frames = tracking.first_frames(self._dataset.sequence_shape[0])
        found, true = (
            np.concatenate([s[frames] for share in shares for s in share[part]]) for part in (1, 2)
        )
        readings = {
            f"eval/{name}": total / len(self._dataset.splits["validation"]) for name, total in totals.items()
        }
        errors = {kind: tracking.fit(found, true, kind).errors for kind in tracking.MAPS}
        readings |= {
            f"{kind}_error/{name}": errors[kind][j] for kind in errors for j, name in enumerate(names)
        }
        readings["eval/tracked"] = sum(tracking.tracked(errors["affine"], names).values())
        job.metrics.record(**readings)
        job.metrics.end_row()
        if self._best["loss"] is None or readings["eval/loss"] < self._best["loss"]:
            self._keep(self._network.tree() | {"loss": readings["eval/loss"]})

    def _keep(self, model: Tree) -> None:
        self._best = model
        if self._job.index == 0:
            self._job.save_best(model)
