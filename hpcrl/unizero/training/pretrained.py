"""Starting from another run's weights, with the same tasks or with others."""

from collections import defaultdict
from collections.abc import Sequence

from hpcrl.envs.construction import is_atari
from hpcrl.nn.optim import Weights, load_weights, weights_of
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import refuse_fixed_changes
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.storage import Tree
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.learner import Learner
from hpcrl.unizero.network.encoders import KeypointEncoder
from hpcrl.unizero.tasks import Task

SHARED_BY_ROW = ("actions.all discrete", "heads.all tasks")  # Other tasks may need more rows or fewer.


def start_from(source: str, learner: Learner, config: UniZeroConfig) -> tuple[str, list[int]]:
    """Load each part that the source has under the same name and shape.

    Returns a report, and the numbers of the tasks that the source was trained on.
    """
    saved = read_model(source, "unizero")
    theirs = config.model_dump(mode="json") | {"model": saved.settings["model"]}
    refuse_fixed_changes(config, theirs, source=source, fix="Leave that setting out.")
    _require_same_actions(source, saved.model["tasks"], learner.model.tasks)
    own, given = weights_of(learner.model), saved.model["weights"]
    parts = defaultdict(list)
    for name in own:
        depth = 1 if name.startswith("backbone") else 2  # The other kinds of part have one for each task.
        parts[".".join(name.split(".")[:depth])].append(name)
    loaded = [part for part, names in parts.items() if _fits(part, names, own, given)]
    names = [name for part in loaded for name in parts[part] if name in given]
    load_weights(learner.model, _laid_over(own, given, names))
    # A frozen part's target never moves, so it has to start out equal.
    frozen = tuple(config.learning.freeze)
    target_weights: Weights = saved.model.get("target") or given
    targets = {name: (given if name.startswith(frozen) else target_weights)[name] for name in names}
    load_weights(learner.target, _laid_over(own, targets, names))
    lists = {"Loaded": loaded, "New": [part for part in parts if part not in loaded], "Frozen": frozen}
    listed = (f"{label}: {', '.join(items) or 'nothing'}." for label, items in lists.items())
    scales, known = saved.model.get("reward_scales"), []
    for theirs_number, tree in enumerate(saved.model["tasks"]):
        if Task.from_tree(tree) in learner.model.tasks:
            known.append(learner.model.tasks.index(Task.from_tree(tree)))
            learner.reward_scales[known[-1]] = 1 if scales is None else scales[theirs_number]
    return f"Starting from {saved.path}. {' '.join(listed)}", known


def use_own_scenery(learner: Learner) -> None:
    """Give keypoints the backgrounds that this attempt has measured, in place of those that were loaded."""
    for model in (learner.model, learner.target):
        for task, view in zip(learner.model.tasks, model.views, strict=True):
            if isinstance(view.encoder, KeypointEncoder) and task.centre is not None:
                assert task.scale is not None
                view.encoder.keypoints.change_scenery(task.centre, task.scale)


def _require_same_actions(source: str, theirs: Sequence[Tree], tasks: Sequence[Task]) -> None:
    """Refuse an Atari game's other set of actions, in which the same numbers mean other moves."""
    choices = {tree["id"]: tree["choices"] for tree in theirs}
    for task in tasks:
        if choices.get(task.id, task.choices) != task.choices and is_atari(task.id):
            raise UsageError(
                f"run.init_from={source} played {task.id} with {choices[task.id]} actions, and this run has "
                f"{task.choices}. Set env.options.all_actions={show(choices[task.id] > task.choices)}."
            )


def _fits(part: str, names: list[str], own: Weights, given: Weights) -> bool:
    if part in SHARED_BY_ROW:
        return any(name in given for name in names)
    return all(name in given and given[name].shape == own[name].shape for name in names)


def _laid_over(own: Weights, given: Weights, names: list[str]) -> Weights:
    weights = {name: array.copy() for name, array in own.items()}
    for name in names:
        rows = min(len(own[name]), len(given[name]))
        weights[name][:rows] = given[name][:rows]
    return weights
