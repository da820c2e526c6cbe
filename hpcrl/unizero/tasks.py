"""A task: its environment, and its observations and actions as the model sees them.

The model takes any action as D float32s: the number of a discrete one, or a continuous one within +-1.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import ReshapeObservation
from numpy.typing import NDArray

from hpcrl.envs import construction
from hpcrl.envs.batch import Env, EnvList
from hpcrl.envs.closing import closing, closing_on_error
from hpcrl.envs.masks import MASK_KEY, has_masks
from hpcrl.envs.parts import Space, has_planes_last
from hpcrl.envs.spaces import Spaces
from hpcrl.envs.wrappers import as_array, unflattened_space
from hpcrl.rl.episodes import episode_seeds
from hpcrl.rl.rollouts import EnvRunner
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.storage import Tree
from hpcrl.unizero.config import EnvSettings, UniZeroConfig

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

ATARI_SIZE = 64
TRAINING_SEEDS = 2**30  # Evaluations take theirs from above.
EVAL_ENVS = 64  # Most episodes that an evaluation searches together.
SMALLEST_IMAGE = 8  # The encoders' stride.
BACKGROUND_STEPS = 1000
LEAST_CHANGE = 0.1  # The share of a row's foreground that changes in a step, if the row is to be seen.
WIDEST_REAL_BOUNDS = 256  # Wider ones tend to mean that the designer knew none.


@dataclass(frozen=True)
class Task:
    """The spaces of a task, as model files hold them. It is an `envs.spaces.Codec`."""

    id: str
    shown_shape: tuple[int, ...]  # Of the environment's observations.
    is_image: bool
    choices: int  # Discrete actions; 0 if they are continuous.
    first_choice: int = 0
    action_shape: tuple[int, ...] = ()
    action_low: tuple[float, ...] = ()
    action_high: tuple[float, ...] = ()
    # Files of format 1 may lack these four.
    planes_last: bool | None = field(default=None, compare=False)  # None takes the shorter end for them.
    action_type: str = field(default="float32", compare=False)
    masked: bool = field(default=False, compare=False)
    unflattened: str | None = field(default=None, compare=False)  # See `envs.wrappers.unflattened_space`.
    # These only set up a new encoder, whose weights then hold them.
    centre: Floats | None = field(default=None, compare=False)
    scale: Floats | None = field(default=None, compare=False)

    @classmethod
    def of(cls, name: str, env: Env) -> Self:
        seen, actions = env.observation_space, env.action_space
        assert isinstance(seen, Box)
        is_image = seen.dtype == np.uint8 and len(seen.shape) == 3 and sorted(seen.shape)[1] >= SMALLEST_IMAGE
        others: Tree = {"planes_last": has_planes_last(seen.shape)} if is_image else _scaling(seen)
        others["unflattened"] = unflattened_space(env)
        if isinstance(actions, Discrete):
            return cls(name, seen.shape, is_image, int(actions.n), int(actions.start), **others)
        if isinstance(actions, Box) and actions.is_bounded() and np.issubdtype(actions.dtype, np.floating):
            low, high = (tuple(bound.ravel().tolist()) for bound in (actions.low, actions.high))
            return cls(
                name,
                seen.shape,
                is_image,
                0,
                0,
                actions.shape,
                low,
                high,
                action_type=str(actions.dtype),
                **others,
            )
        raise UsageError(
            f"{name} has the actions {actions}, and UniZero takes Discrete ones or a bounded Box of floats. "
            "Wrap it, or choose other env.ids. hpcrl ncnes takes any actions."
        )

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        fields: Tree = {name: tuple(v) if isinstance(v, list | tuple) else v for name, v in tree.items()}
        return cls(**fields)

    def tree(self) -> Tree:
        return {name: value for name, value in asdict(self).items() if name not in ("centre", "scale")}

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """A vector, or an image with its channels first."""
        if not self.is_image:
            return (math.prod(self.shown_shape),)
        return (self.shown_shape[2], *self.shown_shape[:2]) if self._channels_last else self.shown_shape

    @property
    def observation_type(self) -> type[np.generic]:
        return np.uint8 if self.is_image else np.float32

    @property
    def action(self) -> Space:
        return self._spaces.action

    @property
    def action_width(self) -> int:
        return len(self.action_low) or 1

    def encode(self, observations: Sequence[Any]) -> NDArray[Any]:
        """Return B of the environment's observations as [B, *observation_shape]."""
        batch = self._spaces.encode(observations)
        return batch.transpose(0, 3, 1, 2) if self.is_image and self._channels_last else batch

    def decode(self, actions: Floats) -> list[Any]:
        """Return the model's actions [B, D] in the environment's form."""
        return self._spaces.decode(actions[:, 0].astype(np.int64) if self.choices else actions)

    def random_actions(self, count: int, rng: np.random.Generator) -> Floats:
        if self.choices:
            return rng.integers(self.choices, size=(count, 1)).astype(np.float32)
        return rng.uniform(-1, 1, (count, self.action_width)).astype(np.float32)

    def as_saved(self, tree: Tree, *, source: str) -> "Task":
        """Return the task as a saved model saw it, which must be the same one."""
        saved = Task.from_tree(tree)
        saved.require_same(self, source=source)
        return replace(self, planes_last=saved.planes_last, masked=saved.masked)

    def require_same(self, other: "Task", *, source: str) -> None:
        if self != other:
            raise UsageError(
                f"{self.id} now has other observations or actions than those that {source} was trained on. "
                "Check env.options."
            )

    @functools.cached_property
    def _spaces(self) -> Spaces:
        observations = Box(0, 255, self.shown_shape, np.uint8 if self.is_image else np.float32)
        if self.choices:
            return Spaces(observations, Discrete(self.choices, start=self.first_choice), not self.is_image)
        low, high = np.array([self.action_low, self.action_high], self.action_type).reshape(
            2, *self.action_shape
        )
        return Spaces(observations, Box(low, high, self.action_shape, low.dtype), not self.is_image)

    @property
    def _channels_last(self) -> bool:
        return self.shown_shape[2] < self.shown_shape[0] if self.planes_last is None else self.planes_last


class ActionRepeat(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        total, space = 0.0, self.action_space
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            mask = info.get(MASK_KEY)
            is_forbidden = mask is not None and isinstance(space, Discrete) and not mask[action - space.start]
            if terminated or truncated or is_forbidden:
                break
        return observation, total, terminated, truncated, info


def make_env(settings: EnvSettings, name: str, **options: Any) -> Env:
    """Return one environment whose observations are one array. Atari is one frame, in colour."""
    with construction.blame_options(name, settings.options_of(name)):
        env = construction.make_task(name, settings.variant_of(name), **_options(settings, name) | options)
    with closing_on_error(env):
        if construction.is_atari(name) and len(shape := env.observation_space.shape or ()) == 4:
            env = ReshapeObservation(env, shape[1:])
        if (times := settings.action_repeat.get(name, 1)) > 1:
            env = ActionRepeat(env, times)
        return env if isinstance(env.observation_space, Box) else as_array(env)


def task_name(settings: EnvSettings, name: str) -> str:
    return construction.task_name(name, settings.variant_of(name), _options(settings, name))


def env_list(settings: EnvSettings, task: Task, count: int) -> EnvList:
    return EnvList(
        task.id, functools.partial(make_env, settings, task.id), count, task, masked=settings.masks
    )


def eval_seeds(config: UniZeroConfig, purpose: str) -> range:
    """Return `episode_seeds` that no training episode begins with."""
    seeds = episode_seeds(config.run.seed, purpose, config.eval.episodes, below=TRAINING_SEEDS // 2)
    return range(TRAINING_SEEDS + seeds.start, TRAINING_SEEDS + seeds.stop)


def describe_task(settings: EnvSettings, name: str) -> Task:
    with closing(make_env(settings, name)) as env:
        task = Task.of(name, env)
        return replace(task, masked=settings.masks and not construction.is_atari(name) and has_masks(env))


def with_background(task: Task, settings: EnvSettings) -> Task:
    """Return an image task whose `centre` is its median image in some random play, the same on every rank.

    Its `scale` [height] is 0 for rows in which things stand nearly still, like a score. Nothing is easier to
    predict than those, so the latent loss would fill the latents with them.
    """
    rng = np.random.default_rng(0)
    with contextlib.closing(env_list(settings, task, 1)) as envs:
        runner, images = EnvRunner(envs, [0]), []
        for _ in range(BACKGROUND_STEPS):
            actions = task.random_actions(1, rng)
            if (masks := envs.masks()) is not None:
                actions[0] = rng.choice(np.flatnonzero(masks[0]))
            images.append(runner.step(actions).observations[0].copy())
    film = np.array(images)
    background = np.median(film[::4], 0).round().astype(np.float32)
    shown = (film != background.astype(np.uint8)).any(1).sum((0, 2))
    changed = (film[1:] != film[:-1]).any(1).sum((0, 2))
    return replace(task, centre=background, scale=(changed >= LEAST_CHANGE * shown).astype(np.float32))


def _options(settings: EnvSettings, name: str) -> dict[str, Any]:
    if not construction.is_atari(name):
        return settings.options_of(name)
    actions = {} if settings.atari_keywords else {"all_actions": True}
    return {"colour_size": ATARI_SIZE, **actions, **settings.options_of(name)}


def _scaling(space: Box) -> dict[str, Any]:
    """Return the centre and scale that bring bounded inputs to +-2, and leave the others."""
    low, high = (np.clip(bound.ravel().astype(np.float64), -1e9, 1e9) for bound in (space.low, space.high))
    bounded = (high > low) & (high - low <= WIDEST_REAL_BOUNDS)
    centre, scale = np.where(bounded, (low + high) / 2, 0), 4 / np.where(bounded, high - low, 4)
    return {"centre": centre.astype(np.float32), "scale": scale.astype(np.float32)}
