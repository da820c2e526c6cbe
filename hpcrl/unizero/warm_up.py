"""Compiling the kernels that a run will use, once a node, before its clock starts."""

import numpy as np
import torch

from hpcrl.unizero.config import ModelSettings, UniZeroConfig
from hpcrl.unizero.model import new_model
from hpcrl.unizero.planner import History, Planner
from hpcrl.unizero.sum_tree import SumTree
from hpcrl.unizero.tasks import Task


def compile_kernels(config: UniZeroConfig) -> None:
    task, rng = Task("warm-up", (1,), False, 2), np.random.default_rng(0)
    model = new_model(ModelSettings(width=8, layers=1, window=2, context=2), [task], 0, torch.device("cpu"))
    history = History.empty(task, 2, 2)
    history.push(np.zeros((2, 1), np.float32), 0.0, True)
    Planner(model.views[0], UniZeroConfig()).search(history, rng)
    tree = SumTree(1)
    tree.assign(np.zeros(1, np.int64), np.ones(1))
    tree.draw(1, rng)
