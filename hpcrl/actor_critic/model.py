"""The network that `model.*` asks for, and the model that a run starts from."""

from hpcrl.actor_critic.config import ActorCriticConfig, EnvSettings, ModelSettings
from hpcrl.actor_critic.envs import spaces_of
from hpcrl.actor_critic.multi_agent.policies import has_several_agents
from hpcrl.envs.construction import is_atari
from hpcrl.envs.parts import has_planes_last, is_picture
from hpcrl.envs.spaces import Spaces
from hpcrl.nn import encoders
from hpcrl.rl.lookup import look_up
from hpcrl.rl.model import Earlier, Model
from hpcrl.rl.on_policy.architecture import Architecture, fitting_model, new_model
from hpcrl.runtime.errors import UsageError

FEW_INPUTS = 32  # With more, dense layers are twice as wide, and have ReLU in place of tanh.
WIDTHS = {
    "dense": 64,
    "board": 128,
    "grid": 128,
    "screen": 256,
    "atari": 512,
    "elf_atari": 512,
    "elf_rts": 128,
}
WIDTH_OF_SEVERAL = 128


def architecture_for(settings: ModelSettings, spaces: Spaces) -> Architecture:
    """Return what a new model has."""
    if ":" in settings.name:
        return Architecture(own=settings.name)
    look_up("model.name", settings.name, dict.fromkeys(["auto", *encoders.NAMES]))
    names = [encoders.encoder_for(part) for part in spaces.parts]
    if settings.name != "auto":  # Beside pictures, a vector stays dense.
        names = [name if name == encoders.DENSE and len(names) > 1 else settings.name for name in names]
    is_dense, memory = names == [encoders.DENSE], settings.memory == "gru"
    is_small, has_choices = is_dense and spaces.parts[0].size <= FEW_INPUTS, spaces.layout.mask_size > 0
    # Continuous actions are learnt better with ReLU, and with wider layers unless there is a memory.
    is_wide = is_dense and not (is_small and (has_choices or memory))
    usual = WIDTH_OF_SEVERAL if len(names) > 1 else WIDTHS[names[0]] * (2 if is_wide else 1)
    width = settings.width or usual
    return Architecture(
        names,
        hidden=[width] * (2 if is_dense else 1),
        activation="tanh" if is_small and has_choices else "relu",
        width=width,
        has_value_trunk=settings.value_trunk and is_dense and not memory,
        memory=memory,
        normalised=settings.normalise_observations,
    )


def starting_model(config: ActorCriticConfig, earlier: Earlier | None) -> Model:
    """Return the same model on every rank: the earlier one if it suits the settings, or else a new one."""
    settings = config.model
    if not earlier:
        spaces = spaces_of(config.env, keeps_parts=settings.name != encoders.DENSE)
        architecture = architecture_for(settings, spaces)
        subtracts_mean = settings.normalise_observations and len(spaces.parts) == 1
        return new_model(spaces, architecture, config.run.seed, subtracts_mean=subtracts_mean)
    if has_several_agents(earlier.model):
        raise UsageError(
            f"{earlier.source} was trained for several agents, and this task has one. {earlier.fix}"
        )
    if earlier.is_pretrained:
        require_same_network(settings, Architecture.of(earlier.model), earlier.source)
    return fitting_model(earlier, spaces_of(config.env, keeps_parts=earlier.model.spaces.has_inner_pictures))


def require_same_network(settings: ModelSettings, architecture: Architecture, source: str) -> None:
    if not _agrees(settings, architecture):
        raise UsageError(
            f"the weights in {source} do not fit model.name={settings.name}. Use the model.name, "
            "model.width and model.memory that it was trained with."
        )


def stacked_frames(env: EnvSettings, spaces: Spaces, architecture: Architecture) -> int:
    """Return the frames of an observation that is one picture, stacked on its first axis, and otherwise 1."""
    part, *others = spaces.parts
    if others or architecture.is_dense or not is_picture(part.space):
        return 1
    if is_atari(env.id):
        return part.shape[0]
    if len(part.shape) == 3 and has_planes_last((*part.shape[:2], part.shape[2] // env.frames)):
        return 1
    return env.frames


def _agrees(settings: ModelSettings, architecture: Architecture) -> bool:
    if architecture.own or ":" in settings.name:
        return settings.name == architecture.own
    is_named = settings.name in ("auto", architecture.encoders[-1])
    has_memory = settings.memory != "none"
    return is_named and settings.width in (None, architecture.width) and has_memory == architecture.memory
