"""Each agent's policy as ONNX, from its own observation alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpcrl.actor_critic.multi_agent.policies import Assignment, Inputs
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.export import write_model
from hpcrl.runtime.comm import launcher
from hpcrl.runtime.errors import say
from hpcrl.runtime.store.files import output_path

FIRST_LAYERS = "trunk.parts.0.0", "value_trunk.parts.0.0"


def write_models(model: Model, out: str, *, masked: bool) -> None:
    """Write one file if all agents act alike, and otherwise NAME-0.onnx, NAME-1.onnx and so on."""
    path, networks = output_path(out, ".onnx"), list(agents_models(model))
    for number, (names, own, has_values) in enumerate(networks):
        file = path if len(networks) == 1 else path.with_stem(f"{path.stem}-{number}")
        write_model(own, str(file), masked=masked and own.spaces.masked, has_values=has_values)
        if launcher.rank() == 0:
            say(f"{file} plays {', '.join(names)}.")


def agents_models(model: Model) -> Iterator[tuple[list[str], Model, bool]]:
    """Yield the agents that act alike, their model, and whether its values need no state."""
    assignment = Assignment(model)
    for inputs, policy in zip(assignment.inputs, assignment.models(), strict=True):
        for agents in [[agent] for agent in inputs.members] if inputs.has_ids else [inputs.members]:
            names = [assignment.names[agent] for agent in agents]
            yield names, _for_agent(policy, inputs, agents[0]), not inputs.state_size


def _for_agent(policy: Model, inputs: Inputs, agent: int) -> Model:
    """Return a network without the further inputs. An agent's id is constant, and so becomes a bias."""
    if not inputs.ids + inputs.state_size:
        return policy
    size, weights = inputs.spaces.parts[0].size, dict(policy.weights)
    shift, scale, limit = (policy.normalisation[f"0.{name}"] for name in ("shift", "scale", "limit"))
    row = inputs.of(np.zeros((1, size), np.float32), [agent])[0]
    ids = ((row - shift) * scale).clip(-limit, limit)[size : size + inputs.ids]
    for layer in FIRST_LAYERS:
        if (weight := weights.get(f"{layer}.weight")) is not None:
            weights[f"{layer}.bias"] = weights[f"{layer}.bias"] + weight[:, size : size + inputs.ids] @ ids
            weights[f"{layer}.weight"] = np.ascontiguousarray(weight[:, :size])
    normalisation = policy.normalisation | {"0.shift": shift[:size], "0.scale": scale[:size]}
    architecture = {**policy.architecture, "state_size": 0}
    return replace(
        policy, tasks=[inputs.spaces], architecture=architecture, weights=weights, normalisation=normalisation
    )
