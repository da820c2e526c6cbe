"""The actor-critic's settings."""

from typing import Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from hpcrl.envs.multi_agent import is_multi_agent
from hpcrl.rl import settings as shared
from hpcrl.rl.on_policy.settings import ActorSettings, LearningSettings, TrainerSettings
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings import Config, RunSettings, Section, setting

NO_COMPETITION = (
    "Agents cannot compete in a simulator, which is a compiled solver or any environment with env.ranks, "
    "env.workdir, env.max_failures, env.step_seconds or env.slow=true. For self-play, leave those out"
)


class EnvSettings(shared.PaceSettings, shared.EnvSettings):
    takes_several_agents: ClassVar[bool] = True

    id: str = setting(
        "Strategy-v0",
        "A gymnasium id; my_module:MyEnv-v0 imports your own. Several agents have pettingzoo/MODULE or "
        "openspiel/GAME.",
        fixed=True,
        min_length=1,
    )
    options: dict[str, Any] = setting({}, "Keywords for the environment: {opponent: hit_and_run}.")
    curriculum: float = setting(
        10.0,
        "Strategy game: a script plays up to so many of a training episode's first decisions; the number "
        "shrinks by 1% an episode.",
        ge=0,
        le=100,
    )
    frames: int = setting(
        1, "The number of recent observations that the network sees.", fixed=True, ge=1, le=64
    )
    masks: bool = shared.masks_setting()


class ModelSettings(Section):
    name: str = setting(
        "auto",
        "The network: dense; convolutions, as board, grid, screen, atari, elf_atari or elf_rts; auto, "
        "which goes by the observations; or my_module:MyModel.",
        fixed=True,
    )
    width: int | None = setting(
        None,
        "Units of the dense layers and of the memory; null depends on the observations.",
        fixed=True,
        ge=1,
        le=2**14,
    )
    value_trunk: bool = setting(
        True,
        "Give a dense network's value its own hidden layers. The default is true for ppo, and false for "
        "other methods.",
        fixed=True,
    )
    memory: Literal["none", "gru"] = setting(
        "none", "With gru, the network remembers the episode so far.", fixed=True
    )
    normalise_observations: bool = setting(
        True, "Standardise a built-in network's inputs by their running mean and deviation.", fixed=True
    )
    agent_ids: bool = setting(
        False,
        "Tell agents that share a dense network which of them each is. The default is true for up to 8 "
        "agents, except a simulator's.",
        fixed=True,
    )
    critic_state: bool = setting(
        True, "With several agents, let a value trunk also see the environment's state().", fixed=True
    )


class SelfPlaySettings(Section):
    teams: list[list[str]] = setting(
        [],
        "The agents that compete, by team: [[red_0, red_1], [blue_0]]. With [] they cooperate. The default "
        "goes by their rewards in random play.",
        fixed=True,
    )
    mixed: bool = setting(
        False,
        "The best policy may be random, so a trained agent draws its actions. The default is true where "
        "agents compete, unless the game is known to hide nothing.",
    )
    pool_size: int = setting(
        16, "Most of the run's earlier policies that are kept as opponents.", ge=1, le=1024
    )
    pool_share: float = setting(
        0.2, "The share of the games in which one team meets those, and not the newest policy.", ge=0, le=1
    )

    @field_validator("teams", mode="before")
    @classmethod
    def _takes_numbers_as_names(cls, teams: Any) -> Any:
        if not isinstance(teams, list) or not all(isinstance(team, list) for team in teams):
            return teams
        return [[str(name) for name in team] for team in teams]

    @model_validator(mode="after")
    def _teams_have_opponents(self) -> Self:
        if len(self.teams) == 1 or not all(self.teams):
            raise ValueError("selfplay.teams needs two teams or more, each with an agent, or [] for none")
        return self


class EvalSettings(shared.EvalSettings):
    episodes: int | None = setting(  # type: ignore[assignment]
        None,
        "Episodes in an evaluation. null is 500 for the strategy game, 30 for Atari or with env.slow, and "
        "otherwise 100, or 1,000 where agents compete. During training it is 10 for Atari, "
        "5 if that is asynchronous, and otherwise 32.",
        ge=1,
        le=10**7,
    )


class ActorCriticConfig(Config):
    run: RunSettings = RunSettings(dir="runs/actor_critic", steps=5_000_000)
    env: EnvSettings = EnvSettings()
    model: ModelSettings = ModelSettings()
    actor: ActorSettings = ActorSettings()
    trainer: TrainerSettings = TrainerSettings()
    learning: LearningSettings = LearningSettings()
    selfplay: SelfPlaySettings = SelfPlaySettings()
    eval: EvalSettings = EvalSettings()

    @model_validator(mode="after")
    def _memory_is_possible(self) -> Self:
        if self.model.memory != "none" and (":" in self.model.name or self.learning.has_own_method):
            raise ValueError("model.memory=gru needs a built-in model.name and learning.method")
        return self

    @model_validator(mode="after")
    def _suits_its_agents(self) -> Self:
        if is_multi_agent(self.env.id):
            self.refuse_for_several_agents()
        elif self.selfplay.teams or self.selfplay.mixed:
            raise ValueError("selfplay.* is for pettingzoo/ and openspiel/ environments. Leave it out")
        return self

    def refuse_for_several_agents(self) -> None:
        """Refuse the settings that only a single agent's run can obey."""
        actor, is_simulator = self.actor, self.env.is_asynchronous or self.env.variant.is_simulator
        if is_simulator and (self.selfplay.teams or self.selfplay.mixed):
            raise UsageError(NO_COMPETITION)
        conflicts = {
            f"learning.method={self.learning.method}": self.learning.method != "ppo",
            "actor.greedy": actor.greedy,
            "actor.epsilon": actor.epsilon,
            "actor.exploration_steps": actor.exploration_steps != 0,
            "env.frames": self.env.frames > 1,
            "run.inference=served": self.run.inference == "served",
            "env.slow=false, in a simulator,": is_simulator and self.env.slow is False and not self.env.ranks,
        }
        for name in (name for name, applies in conflicts.items() if applies):
            raise UsageError(f"{name} does not go with several agents. Leave it out")

    def asynchronous_conflicts(self, *, with_lag: bool = True) -> list[str]:
        """Return the actor-critic's own settings that asynchronous training could not obey."""
        actor, conflicts = self.actor, []
        if with_lag and actor.max_lag is not None:
            conflicts.append(f"actor.max_lag={actor.max_lag}")
        if self.env.ranks and (actor.games or 1) > 1:
            conflicts.append(f"actor.games={actor.games}")
        return conflicts
