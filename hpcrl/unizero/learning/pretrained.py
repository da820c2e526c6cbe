"""Starting from another run's weights, with the same tasks or with others."""

from collections import defaultdict
from collections.abc import Sequence

from hpcrl.envs.construction import is_atari
from hpcrl.nn.arrays import Weights
from hpcrl.nn.optim import load_weights, weights_of
from hpcrl.rl.learning.normaliser import REWARD_SCALE
from hpcrl.rl.model import Earlier, Model
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import refuse_fixed_changes
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.unizero import record
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.learning.learner import Learner
from hpcrl.unizero.networks.keypoints import Keypoints
from hpcrl.unizero.networks.model import part_name
from hpcrl.unizero.tasks.task import Task

SHARED_BY_ROW = ("actions.all discrete", "heads.all tasks")  # Other tasks may need more rows or fewer.


def start_from(earlier: Earlier, learner: Learner, config: UniZeroConfig) -> tuple[str, list[int]]:
    """Load each part that the earlier model has under the same name and shape.

    Returns a report, and the numbers of the tasks that it was trained on.
    """
    saved, source = earlier.model, earlier.source
    theirs = {"model": saved.architecture["model"]}
    refuse_fixed_changes(config, theirs, source=source, fix="Leave that setting out.")
    _require_same_actions(source, record.tasks_of(saved), learner.model.tasks)
    own, given = weights_of(learner.model), saved.weights
    parts = defaultdict(list)
    for name in own:
        depth = 1 if name.startswith("backbone") else 2  # The other kinds of part have one for each task.
        parts[".".join(name.split(".")[:depth])].append(name)
    loaded = [part for part, names in parts.items() if _fits(part, names, own, given)]
    names = [name for part in loaded for name in parts[part] if name in given]
    load_weights(learner.model, _laid_over(own, given, names))
    # A frozen part's target never moves, so it has to start out equal.
    frozen = tuple(config.learning.freeze)
    target_weights: Weights = saved.notes.get("target", given)  # Only a checkpoint has one.
    targets = {name: (given if name.startswith(frozen) else target_weights)[name] for name in names}
    load_weights(learner.target, _laid_over(own, targets, names))
    lists = {"Loaded": loaded, "New": [part for part in parts if part not in loaded], "Frozen": frozen}
    listed = (f"{label}: {', '.join(items) or 'nothing'}." for label, items in lists.items())
    known = _take_normalisations(saved, learner, loaded)
    return f"Starting from {config.run.init_from}. {' '.join(listed)}", known


def use_own_backgrounds(learner: Learner) -> None:
    """Give keypoints the backgrounds that this attempt has measured, in place of those that were loaded."""
    for model in (learner.model, learner.target):
        for view in model.views:
            for module in view.encoder.modules():
                if isinstance(module, Keypoints) and view.task.background:
                    module.change_background(view.task.background)


def _take_normalisations(saved: Model, learner: Learner, loaded_parts: Sequence[str]) -> list[int]:
    """Give loaded encoders the scaling that they were made for. Return the tasks that are unchanged."""
    numbers, known = {task.id: number for number, task in enumerate(learner.model.tasks)}, []
    for old, theirs in zip(record.tasks_of(saved), record.normalisations_of(saved), strict=True):
        if (number := numbers.get(old.id)) is None:
            continue
        own, reward_scale = learner.normalisations[number], theirs.pop(REWARD_SCALE)
        fits = old.spaces.fits(learner.model.tasks[number].spaces)
        if f"encoders.{part_name(old)}" in loaded_parts or (fits and old.is_image):
            own |= theirs
        if fits:
            own[REWARD_SCALE] = reward_scale
            known.append(number)
    learner.apply_normalisations()
    return known


def _require_same_actions(source: str, theirs: Sequence[Task], tasks: Sequence[Task]) -> None:
    """Refuse an Atari game's other set of actions, in which the same numbers mean other moves."""
    choices = {task.id: task.choices for task in theirs}
    for task in tasks:
        if choices.get(task.id, task.choices) != task.choices and is_atari(task.id):
            raise UsageError(
                f"{source} played {task.id} with {choices[task.id]} actions, and this run has "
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
