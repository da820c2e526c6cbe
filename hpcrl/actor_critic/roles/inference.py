"""The inference role, which works out the policy for a node's actors."""

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import spaces_of
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.roles.protocol import ActorAssignment, PolicyUpdate
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.inference import Inference, Weights
from hpcrl.rl.inference.server import InferenceServer
from hpcrl.rl.inference.shared import BatchShapes
from hpcrl.runtime.job import Job


def batch_shapes(envs: int, spaces: Spaces) -> BatchShapes:
    return BatchShapes(1, envs, spaces.input_shape, spaces.input_type, ((spaces.outputs,),))


def make_server(job: Job, config: ActorCriticConfig) -> InferenceServer:
    spaces = spaces_of(config.env)
    model = starting_model(job, config, spaces)
    first = [PolicyUpdate(job.counters.updates, model.weights())]

    def newest() -> tuple[int, Weights] | None:
        update = first.pop() if first else job.newest(PolicyUpdate)
        return (update.version, update.weights) if update else None

    def build(weights: Weights) -> Inference:
        model.inference.load(weights)
        return model.inference

    envs = ActorAssignment(config, job.count("trainer"), job.count("actor")).games
    return InferenceServer(job, batch_shapes(envs, spaces), newest, build)
