"""What one rank's settings would need, so that those that cannot fit are refused before they start."""

import math
from collections.abc import Sequence

from hpcrl.runtime.memory import require_memory
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.config.model import ModelSettings
from hpcrl.unizero.learning.replay import bytes_per_row
from hpcrl.unizero.tasks.task import Task

FLOAT = 4
COPIES = 7  # The weights, their target, the gradient, two moments, the best and the all-reduce's.
SAVED_PER_CHANNEL = 18  # About what a transformer layer keeps for its backward pass.
ENVIRONMENT_BYTES = 2**14  # At the very least.


def require_room_to_search(config: UniZeroConfig, task: Task, roots: int, simulations: int) -> None:
    model, actions = config.model, task.choices or config.search.samples
    node = 2 * model.context * model.width * (1 + 2 * model.layers) + actions * (1 + 2 * task.action_width)
    needed = roots * ((simulations + 1) * node * FLOAT + ENVIRONMENT_BYTES)
    require_memory(needed, f"a search of {simulations:,} simulations from {roots:,} environments")


def require_room_to_train(
    config: UniZeroConfig, tasks: Sequence[Task], own_tasks: Sequence[Task], sharing: int, *, on_gpu: bool
) -> None:
    model = config.model
    weights = _parameters(model, tasks) * FLOAT * (2 if on_gpu else COPIES)
    require_memory(weights, f"model.width={model.width} with model.layers={model.layers}")
    replay = config.replay.capacity * sum(bytes_per_row(task, config.search.samples) for task in own_tasks)
    require_memory(replay, f"replay.capacity={config.replay.capacity} for {len(own_tasks)} tasks on a rank")
    for task in own_tasks:
        require_room_to_search(
            config, task, math.ceil(config.collect.games / sharing), config.search.simulations
        )
        steps = math.ceil(config.largest_batch / sharing) * model.window
        batch = 0 if on_gpu else steps * _saved_for_a_step(model, task) * FLOAT
        require_memory(batch, f"a batch of {config.largest_batch:,} windows (learning.batch)")
        rows = config.collect.games * config.collect.steps * bytes_per_row(task, config.search.samples)
        require_memory(2 * rows, f"a round of collect.steps={config.collect.steps}")


def _parameters(model: ModelSettings, tasks: Sequence[Task]) -> int:
    layers = model.layers * (1 + model.experts)
    if model.image_encoder == "vit" and any(task.is_image for task in tasks):
        layers += model.image_layers
    return model.width * (12 * model.width * layers + len(tasks) * (7 * model.width + 2 * model.bins))


def _saved_for_a_step(model: ModelSettings, task: Task) -> int:
    floats = 2 * model.layers * (model.width * SAVED_PER_CHANNEL + 4 * model.heads * model.window)
    pixels = math.prod(task.observation_shape[1:])
    if task.is_image and model.image_encoder == "vit":
        floats += pixels // 64 * model.image_layers * model.width * SAVED_PER_CHANNEL
    elif task.is_image and model.encoder_of(task.observation_shape) == "screen":
        floats += pixels * (task.observation_shape[0] + 4)
    elif task.is_image:
        floats += 2 * pixels * model.image_channels
    return floats + 8 * model.bins
