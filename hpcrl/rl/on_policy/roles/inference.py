"""The inference role, which works out the policy for a node's actors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Weights
from hpcrl.rl.inference import Future, Inference
from hpcrl.rl.inference.server import InferenceServer
from hpcrl.rl.on_policy.policy import batch_shapes, make_inference
from hpcrl.rl.on_policy.roles.protocol import ActorAssignment, PolicyUpdate, first_version
from hpcrl.rl.on_policy.setup import Setup
from hpcrl.runtime.job import Job


def make_server(job: Job, setup: Setup) -> InferenceServer:
    network = _ByRow(make_inference(setup.model, job.device, job.threads))
    first = [PolicyUpdate(first_version(job), setup.model.arrays)]

    def newest() -> tuple[int, Weights] | None:
        update = first.pop() if first else job.newest(PolicyUpdate)
        return (update.version, update.weights) if update else None

    def build(weights: Weights) -> Inference:
        network.load(weights)
        return network

    return InferenceServer(
        job, batch_shapes(setup.model, ActorAssignment.of(job, setup).games), newest, build
    )


class _ByRow:
    """Repeats an output that has one row for all, since the server hands rows out."""

    def __init__(self, inference: Inference) -> None:
        self._inference, self.load = inference, inference.load

    def submit(self, inputs: NDArray[Any]) -> Future:
        future = self._inference.submit(inputs)
        future.outputs = tuple(np.broadcast_to(one, (len(inputs), one.shape[1])) for one in future.outputs)
        return future
