"""The world model again, as bare matrix products and compiled kernels, for small models on a CPU.

At these sizes torch spends most of its time between operations. The torch model owns the weights and defines
the results, and the tests hold this package to it.
"""

from hpcrl.nn import devices
from hpcrl.unizero.networks.model import TaskModel

WIDEST = 128  # Beyond it the products are all that counts, and torch has threads for them.


def can_run(model: TaskModel) -> bool:
    settings = model.settings
    plain = not settings.experts and settings.task_embedding == "none"
    return plain and devices.on_cpu(model.device) and settings.width <= WIDEST
