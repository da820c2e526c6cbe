"""Environments by their gymnasium id, one or many at a time."""

import contextlib
import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import AutoresetMode, VectorEnv

from hpcrl.envs import adapter, atari, suites
from hpcrl.envs.atari import ids as atari_ids
from hpcrl.envs.atari.vector import AtariGame, make_emulators
from hpcrl.envs.closing import closing, closing_on_error
from hpcrl.envs.masks import MASK_KEY, has_masks, takes_masks
from hpcrl.envs.multi_agent import OPENSPIEL, is_multi_agent
from hpcrl.envs.multi_agent.construction import find_game, find_module, make_pettingzoo
from hpcrl.envs.multi_agent.game import Game
from hpcrl.envs.multi_agent.joint import JointEnv
from hpcrl.envs.simulators.env import SimulatorEnv
from hpcrl.envs.simulators.instance import Recipe
from hpcrl.envs.variant import REGISTERED, SOLVER_ID, Variant
from hpcrl.runtime.errors import UsageError, close_or_warn, import_extra, install_line, suggestion
from hpcrl.runtime.imports import import_named
from hpcrl.runtime.settings.credentials import hidden_keys
from hpcrl.runtime.settings.yaml_text import show


def find_spec(env_id: str) -> EnvSpec:
    """Return what gymnasium has registered under an id. `my_module:MyEnv-v0` imports the module first."""
    if env_id == SOLVER_ID:
        return EnvSpec(SOLVER_ID, entry_point=SOLVER_ID)
    if is_multi_agent(env_id):
        (find_game if env_id.startswith(OPENSPIEL) else find_module)(env_id)
        return EnvSpec("multi_agent", entry_point=env_id)
    module, _, name = env_id.rpartition(":")
    if module:
        import_named("env.id", env_id, module)
    spec = _registered(name)
    if spec is None:
        suites.register(name)
        spec = _registered(name)
    if spec is None and (atari.looks_like_atari(name) or importlib.util.find_spec("ale_py")):
        import_extra("ale_py", "atari")  # This registers its games.
        spec = _registered(name)
    if spec is None:
        by_lower_case = {known.lower(): known for known in gymnasium.registry}
        nearest = suggestion(name, by_lower_case).removeprefix("Did you mean ").rstrip("?")
        raise UsageError(
            f"env.id={env_id}: gymnasium has no such environment. Did you mean {by_lower_case[nearest]}? "
            "For one of your own, write my_module:MyEnv-v0."
        )
    return spec


def atari_game(env_id: str) -> str | None:
    """Return the name of the ROM, such as 'beam_rider', or None if the id is not an Atari game's."""
    spec = find_spec(env_id)
    return spec.kwargs["game"] if str(spec.entry_point).startswith("ale_py.") else None


def is_atari(env_id: str) -> bool:
    return atari_game(env_id) is not None


def is_known_atari(env_id: str) -> bool:
    """Like `is_atari`, but False for an unknown id, which a later check reports."""
    try:
        return is_atari(env_id)
    except UsageError:
        return False


def atari_options(env_id: str, variant: Variant, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `make_emulators` that give an Atari id with these options."""
    return atari_ids.emulator_options(env_id, _atari_keywords(env_id, variant), options)


def make_env(env_id: str, variant: Variant = REGISTERED, /, **options: Any) -> gymnasium.Env[Any, Any]:
    """Return one environment. `options` go to `gymnasium.make`, or for Atari to `AtariGame`."""
    _require_credentials(options)
    if game := atari_game(env_id):
        return AtariGame(game, **atari_options(env_id, variant, options))
    with _explained(env_id):
        env = gymnasium.make(find_spec(env_id), **options)
    with closing_on_error(env):
        return adapter.adapt(env_id, env)


def make_task(env_id: str, variant: Variant = REGISTERED, /, **options: Any) -> gymnasium.Env[Any, Any]:
    """Return `make_env`'s environment, with observations that a network can take."""
    if variant.is_simulator:
        if is_atari(env_id):
            variant.refuse_simulator_keys(env_id)
        _require_credentials(options)
        return SimulatorEnv(Recipe(env_id, variant, options))
    if is_multi_agent(env_id):
        return JointEnv(make_game(env_id, variant, **options))
    env, drops_unasked = make_env(env_id, variant, **options), variant.drop is None
    with closing_on_error(env):
        env = adapter.without(env_id, env, variant.drop or ())
        env = suites.wrap(find_spec(env_id), env, view_alone=drops_unasked)
        return adapter.for_networks(env_id, env, may_drop=drops_unasked)


def make_game(env_id: str, variant: Variant = REGISTERED, /, **options: Any) -> Game:
    """Return an environment with several agents."""
    _require_credentials(options)
    return Game.of(env_id, make_pettingzoo(env_id, **options), variant.drop)


def make_vector_env(
    env_id: str, count: int, variant: Variant = REGISTERED, /, **options: Any
) -> VectorEnv[Any, Any, Any] | None:
    """Return `count` environments in their native vector form, or None if they have none that suits.

    One whose episode has ended starts again on the next step, which ignores its action. `options` go to the
    environment, or for Atari to `make_emulators`.
    """
    _require_credentials(options)
    if variant.drop or variant.is_simulator:
        return None
    if game := atari_game(env_id):
        return make_emulators(game, count, **atari_options(env_id, variant, options))
    spec = find_spec(env_id)
    if not spec.vector_entry_point or spec.additional_wrappers:
        return None
    with _explained(env_id):
        vector = gymnasium.make_vec(spec, count, "vector_entry_point", **options)
    mode = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    # Only a single environment passes through the adapter, which finds masks outside `info`.
    space = vector.single_observation_space
    has_other_masks = MASK_KEY in getattr(space, "spaces", ()) or hasattr(vector, "action_masks")
    needs_adapter = spec.entry_point and (has_other_masks or not adapter.has_fixed_size(space))
    with closing_on_error(vector):
        suits = AutoresetMode(mode) is AutoresetMode.NEXT_STEP and not needs_adapter
        if suits and not _loses_masks(env_id, vector, options):
            return vector
    close_or_warn(vector)
    return None


def task_name(env_id: str, variant: Variant, options: Mapping[str, Any], *, masked: bool = True) -> str:
    """Return the id, followed by the Atari keywords, observed parts and masks that differ from it."""
    spec, name, dropped = find_spec(env_id), env_id, variant.drop or []
    if is_atari(env_id):
        registered = atari_ids.registered_keywords(spec)
        played = atari_ids.with_options(_atari_keywords(env_id, variant), options)
        if changes := [f"{key}={show(value)}" for key, value in played.items() if value != registered[key]]:
            name += f" with {', '.join(changes)}"
    elif is_multi_agent(env_id):
        dropped, masked = dropped if masked else [*dropped, "any masks"], True
    elif variant.ranks or variant.workdir:  # It cannot be made without those.
        masked = True
    elif variant.drop is None and suites.is_minigrid(spec):
        with closing(make_task(env_id, **options)) as env:
            dropped = [part for part in getattr(env.observation_space, "spaces", ()) if part != "image"]
    if not masked and not is_atari(env_id) and _single_form_has_masks(env_id, options):
        dropped = [*dropped, "its masks"]
    return f"{name} without {', '.join(dropped)}" if dropped else name


def time_limit(env_id: str) -> int | None:
    """Return the steps at which gymnasium cuts an episode, or None if it does not or the id is unknown."""
    with contextlib.suppress(UsageError):
        return find_spec(env_id).max_episode_steps
    return None


@contextlib.contextmanager
def blame_options(env_id: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Report an error in making an environment as bad input, if the user gave it any `env.options`."""
    try:
        yield
    except (TypeError, ValueError, KeyError) as error:
        if not options or isinstance(error, UsageError):
            raise
        reason = str(error).partition(" was raised from")[0]
        raise UsageError(f"env.options={show(options)} does not suit {env_id}: {reason}.") from error


def _loses_masks(env_id: str, vector: VectorEnv[Any, Any, Any], options: Mapping[str, Any]) -> bool:
    """Tell whether a single environment gives masks and its vector form does not. This may reset it."""
    if not takes_masks(vector.single_action_space):
        return False
    try:
        has_single_masks = _single_form_has_masks(env_id, options)
    except TypeError:  # The options are for the vector form alone.
        return False
    return has_single_masks and MASK_KEY not in vector.reset(seed=0)[1]


def _single_form_has_masks(env_id: str, options: Mapping[str, Any]) -> bool:
    if not find_spec(env_id).entry_point:
        return False
    with closing(make_env(env_id, **options)) as env:
        return has_masks(env)


def _atari_keywords(env_id: str, variant: Variant) -> Mapping[str, Any]:
    return atari_ids.registered_keywords(find_spec(env_id)) if variant.atari_keywords else atari_ids.CLASSIC


def _require_credentials(options: Mapping[str, Any]) -> None:
    if missing := [f"{key}=..." for key in hidden_keys(options, "env.options")]:
        raise UsageError(
            f"the environment needs a credential, which only a run's config.yaml keeps. Add "
            f"{' '.join(missing)} to the command, or in Python give it to agent.make_env as a keyword."
        )


def _registered(name: str) -> EnvSpec | None:
    if name not in gymnasium.registry:
        with contextlib.suppress(gymnasium.error.Error):
            namespace, task, version = parse_env_id(name)
            if version is None:
                name = get_env_id(namespace, task, find_highest_version(namespace, task))
    return gymnasium.registry.get(name)


@contextlib.contextmanager
def _explained(env_id: str) -> Iterator[None]:
    try:
        yield
    except (gymnasium.error.Error, ImportError) as error:
        for extra, simulator in (("mujoco", "MuJoCo"), ("box2d", "Box2D")):
            if f"gymnasium[{extra}]" in str(error):
                raise UsageError(f"env.id={env_id} needs {simulator}. {install_line(extra)}") from error
        raise UsageError(f"env.id={env_id} cannot be made: {error}") from error
    except TypeError as error:
        if "gymnasium.Env" not in str(error):
            raise
        raise UsageError(f"env.id={env_id} cannot be made: {error}") from error
