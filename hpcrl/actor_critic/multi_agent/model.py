"""The model that a run of several agents starts from."""

from dataclasses import asdict, replace

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.model import architecture_for, require_same_network
from hpcrl.actor_critic.multi_agent.policies import (
    Assignment,
    Inputs,
    all_arrays,
    has_several_agents,
    members,
)
from hpcrl.envs.multi_agent.survey import Agents
from hpcrl.envs.parts import is_picture
from hpcrl.envs.spaces import Spaces
from hpcrl.nn import encoders
from hpcrl.rl.model import Earlier, Model
from hpcrl.rl.on_policy.architecture import Architecture, new_model
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError


def starting_model(config: ActorCriticConfig, agents: Agents, earlier: Earlier | None) -> Model:
    if earlier:
        model = fitted(earlier.model, agents, source=earlier.source, fix=earlier.fix)
        if not earlier.is_pretrained and earlier.model.architecture["agents"] != list(agents.names):
            raise UsageError(
                f"{earlier.source} was trained with other agents than these {len(agents.names)}, so its "
                "scores would not compare. Use a new run.dir, with run.init_from to keep the model."
            )
        for policy in Assignment(model).models() if earlier.is_pretrained else ():
            require_same_network(config.model, Architecture.of(policy), earlier.source)
        return model
    distinct, policy_of = by_spaces(agents)
    settings, all_inputs, policies = config.model, [], []
    for number, spaces in enumerate(distinct):
        spaces = replace(spaces, flatten=_is_flattened(spaces, settings.name))
        plain, own = architecture_for(settings, spaces), members(policy_of, number)
        has_ids = settings.agent_ids and len(own) > 1 and list(plain.encoders) == [encoders.DENSE]
        state_size = agents.state_size if settings.critic_state and plain.has_value_trunk else 0
        all_inputs.append(Inputs(spaces, own, has_ids, state_size))
        seed = int(seeds.stream(config.run.seed, "policy", number).integers(2**31))
        subtracts_mean = settings.normalise_observations and len(spaces.parts) == 1
        network, architecture = all_inputs[-1].network_spaces, replace(plain, state_size=state_size)
        policies.append(new_model(network, architecture, seed, subtracts_mean=subtracts_mean))
    record = {
        "agents": list(agents.names),
        "policy": policy_of,
        "networks": [asdict(Architecture.of(policy)) for policy in policies],
        "has_ids": [inputs.has_ids for inputs in all_inputs],
    }
    model = Model([Spaces.from_tree(inputs.spaces.tree()) for inputs in all_inputs], record, {})
    return model.with_arrays(all_arrays([policy.arrays for policy in policies]))


def fitted(model: Model, agents: Agents, *, source: str, fix: str, for_training: bool = True) -> Model:
    """Return a model for these agents, or refuse it. A policy without ids serves any number of them."""
    if not has_several_agents(model):
        raise UsageError(f"{source} was trained for a single agent, and this environment has several. {fix}")
    distinct, policy_of = by_spaces(agents)
    old = Assignment(model)
    if len(distinct) != len(old.inputs):
        raise UsageError(
            f"{source} has {len(old.inputs)} policies, and these agents need {len(distinct)}. {fix}"
        )
    tasks = []
    for number, (inputs, spaces) in enumerate(zip(old.inputs, distinct, strict=True)):
        inputs.spaces.require_same(replace(spaces, flatten=inputs.spaces.flatten), source=source, fix=fix)
        theirs = [old.names[agent] for agent in inputs.members]
        ours = [agents.names[agent] for agent in members(policy_of, number)]
        if inputs.has_ids and theirs != ours:
            raise UsageError(
                f"{source} tells apart the agents {', '.join(theirs)}, and these are {', '.join(ours)}. Only "
                f"a run with model.agent_ids=false serves others. {fix}"
            )
        if for_training and inputs.state_size not in (0, agents.state_size):
            raise UsageError(
                f"{source} has a critic for a state of {inputs.state_size} numbers, and this one has "
                f"{agents.state_size}. Only a run with model.critic_state=false serves others. {fix}"
            )
        tasks.append(replace(inputs.spaces, masked=inputs.spaces.masked or spaces.masked))
    record = {**model.architecture, "agents": list(agents.names), "policy": policy_of}
    return replace(model, tasks=tasks, architecture=record, notes={})


def by_spaces(agents: Agents) -> tuple[list[Spaces], list[int]]:
    """Return the distinct spaces, and each agent's place among them."""
    distinct: list[Spaces] = []
    policy_of = []
    for spaces in agents.spaces:
        known = [(one.observation, one.action) for one in distinct]
        if (spaces.observation, spaces.action) not in known:
            distinct.append(spaces)
            known.append((spaces.observation, spaces.action))
        number = known.index((spaces.observation, spaces.action))
        distinct[number] = replace(distinct[number], masked=distinct[number].masked or spaces.masked)
        policy_of.append(number)
    return distinct, policy_of


def _is_flattened(spaces: Spaces, network: str) -> bool:
    if network == "auto":
        return not (is_picture(spaces.observation) or spaces.has_inner_pictures)
    return network == encoders.DENSE
