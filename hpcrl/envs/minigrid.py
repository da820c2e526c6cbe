"""MiniGrid's and BabyAI's observations as numbers: the view, and the mission where it varies."""

import functools
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX
from minigrid.core.mission import MissionSpace
from minigrid.envs.babyai.core.roomgrid_level import BabyAIMissionSpace
from numpy.typing import NDArray

from hpcrl.runtime.errors import UsageError

# Models depend on the order of these words. They are those of all missions that vary.
NOUNS = "ball", "box", "key", "door", "object", "room", "goal"
WORDS = (
    *NOUNS,
    *("red", "green", "blue", "purple", "yellow", "grey"),
    *("go", "get", "fetch", "pick", "put", "open", "unlock"),
    *("left", "right", "front", "behind", "near", "next", "from"),
    *("and", "then", "after", "a"),
)
FILLERS = "the", "to", "up", "on", "in", "of", "you", "your", "must"
PHRASES = 9  # BabyAI's longest mission names eight things, and then the place of the last.


class MiniGridView(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Shows the view with a plane for each kind, colour and state, since their codes have no order.

    A mission that varies, and any part that a wrapper has added, stand beside it in a dictionary, unless
    `view_alone` is set. The compass is left out, since the view and the missions turn with the agent.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], *, view_alone: bool) -> None:
        super().__init__(env)
        parts = dict(env.observation_space.spaces)  # type: ignore[attr-defined]
        counts = np.array([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), len(STATE_TO_IDX)])
        self._first_planes = counts.cumsum() - counts
        width, height, _ = parts.pop("image").shape
        self._shape = width, height, int(counts.sum())
        parts.pop("direction", None)
        self._has_text = isinstance(parts.get("mission"), MissionSpace)
        if self._has_text and _varies(parts.pop("mission")):
            parts["mission"] = Box(0, 1, (PHRASES, len(WORDS)), np.uint8)
        self._others = [] if view_alone else list(parts)
        view = Box(0, 1, self._shape, np.uint8)
        self.observation_space = Dict(image=view, **parts) if self._others else view

    def observation(self, observation: Any) -> Any:
        planes = np.zeros(self._shape, np.uint8)
        np.put_along_axis(planes, observation["image"] + self._first_planes, 1, axis=2)
        if not self._others:
            return planes
        parts = {"image": planes} | {name: observation[name] for name in self._others}
        if self._has_text and "mission" in parts:
            parts["mission"] = encode_mission(observation["mission"]).copy()
        return parts


@functools.lru_cache(maxsize=4096)
def encode_mission(mission: str) -> NDArray[np.uint8]:
    """Return the words of each phrase, [PHRASES, WORDS]. A phrase ends at a noun.

    So the colour of the first thing is always the same input, however the mission is worded.
    """
    phrases, place = np.zeros((PHRASES, len(WORDS)), np.uint8), 0
    for word in mission.replace(",", " ").split():
        if word in FILLERS:
            continue
        if word not in WORDS or place == PHRASES:
            raise UsageError(
                f"hpcrl cannot encode the mission {mission!r}, from {word!r} on. Wrap the environment so "
                "that its missions are numbers."
            )
        phrases[place, WORDS.index(word)] = 1
        place += word in NOUNS
    return phrases


def _varies(missions: MissionSpace) -> bool:
    if isinstance(missions, BabyAIMissionSpace):  # It does not tell.
        return True
    return math.prod(len(words) for words in missions.ordered_placeholders or ()) > 1
