"""What an Atari id means: the keywords that it is registered with, as options for our emulators."""

from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from hpcrl.envs.atari import FRAMES_PER_STEP, MAX_FRAMES
from hpcrl.runtime.errors import UsageError

NO_LIMIT = 2**31 - 1  # Frames.

# ale-py's keywords in the task of Mnih et al. (2015), which every id gives where its keywords are ignored.
CLASSIC: dict[str, Any] = {
    "repeat_action_probability": 0.0,
    "frameskip": FRAMES_PER_STEP,
    "full_action_space": False,
    "max_num_frames_per_episode": MAX_FRAMES,
    "obs_type": "rgb",
    "mode": None,
    "difficulty": None,
    "continuous": False,
    "sound_obs": False,
    "additional_wrappers": [],
}
# What ale-py gives an id that leaves a keyword out.
_UNSTATED = CLASSIC | {"repeat_action_probability": 0.25, "max_num_frames_per_episode": None}
# Our names for the keywords that the emulators take as they are.
_OPTIONS = {
    "sticky_actions": "repeat_action_probability",
    "frameskip": "frameskip",
    "all_actions": "full_action_space",
    "max_frames": "max_num_frames_per_episode",
}
_NOT_OF_THE_TASK = "game", "render_mode", "continuous_action_threshold"


def registered_keywords(spec: EnvSpec) -> dict[str, Any]:
    """Return all of ale-py's keywords for an id. NoFrameskip ids leave the four frames to their user."""
    keywords = _UNSTATED | {key: value for key, value in spec.kwargs.items() if key not in _NOT_OF_THE_TASK}
    keywords["additional_wrappers"] = [wrapper.name for wrapper in spec.additional_wrappers]
    if spec.max_episode_steps and isinstance(keywords["frameskip"], int):
        frames = spec.max_episode_steps * keywords["frameskip"]
        keywords["max_num_frames_per_episode"] = min(frames, keywords["max_num_frames_per_episode"] or frames)
    if "NoFrameskip" in spec.name and keywords["frameskip"] == 1:
        keywords["frameskip"] = FRAMES_PER_STEP
    return keywords


def with_options(keywords: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords after the options that change them, by our name or by ale-py's."""
    renamed = {_OPTIONS.get(name, name): value for name, value in options.items()}
    return {key: renamed.get(key, value) for key, value in keywords.items()}


def emulator_options(env_id: str, keywords: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `vector.make_emulators`, or refuse a keyword that it cannot honour."""
    keywords = with_options(keywords, options)
    arguments = {name: keywords.pop(key) for name, key in _OPTIONS.items()}
    arguments["max_frames"] = arguments["max_frames"] or NO_LIMIT
    if not isinstance(arguments["frameskip"], int) or arguments["frameskip"] < 1:
        raise UsageError(
            f"{env_id} has frameskip={arguments['frameskip']}, and hpcrl holds each action for a fixed "
            "number of frames. Use the game's -v5 or NoFrameskip id, or add env.options.frameskip=4."
        )
    if not 0 <= arguments["sticky_actions"] <= 1 or arguments["max_frames"] < 1:
        raise UsageError(
            f"{env_id} needs sticky_actions from 0 to 1, and max_frames of 1 or more. Check env.options."
        )
    if keywords["obs_type"] == "grayscale":
        del keywords["obs_type"]
        arguments["grey"] = True
    if unmet := [f"{key}={value}" for key, value in keywords.items() if value != CLASSIC.get(key)]:
        raise UsageError(
            f"{env_id} has {', '.join(unmet)}, which hpcrl's Atari screens do not offer. Register an id with "
            "the class itself, entry_point=ale_py.AtariEnv, which hpcrl takes as it is."
        )
    others = {name: value for name, value in options.items() if _OPTIONS.get(name, name) not in CLASSIC}
    return others | arguments
