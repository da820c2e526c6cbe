"""The on-policy methods as their papers define them, in double precision, with torch's own distributions."""

import itertools

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch.distributions import Categorical, Normal
from torch.nn.functional import huber_loss, linear

ACTIONS = {
    "Discrete": Discrete(5, start=-2),
    "MultiDiscrete": MultiDiscrete([[2, 4], [1, 3]], start=[[0, 1], [5, -1]]),
    "MultiBinary": MultiBinary(3),
    "Box": Box(np.float32([-2, 0, 1]), np.float32([2, 10, np.inf])),
    "nested": Dict(
        a=Box(0, 6, (2,), np.int64),
        b=Tuple([MultiBinary(2), Discrete(3, start=1), Box(-1, 1, (1, 2))]),
        c=MultiDiscrete([4, 2]),
    ),
}


def tensor(array):
    return torch.tensor(array, dtype=torch.float64)


def components(space):
    """Return a choice's number of values, "switch" or "number" for each component of an action."""
    if isinstance(space, Dict | Tuple):
        parts = space.values() if isinstance(space, Dict) else space
        return [component for part in parts for component in components(part)]
    if isinstance(space, Discrete | MultiDiscrete):
        return np.ravel(space.n if isinstance(space, Discrete) else space.nvec).tolist()
    return ["number" if isinstance(space, Box) else "switch"] * int(np.prod(space.shape))


def policies(space, outputs, log_std, masks):
    """Return each component's distribution, given outputs [N, outputs] and any masks [N, entries]."""
    columns, deviations, found = iter(outputs.T), iter(log_std.exp()), []
    allowed = itertools.repeat(torch.tensor(True)) if masks is None else iter(torch.tensor(masks).T)
    for kind in components(space):
        if kind == "number":
            found.append(Normal(next(columns), next(deviations)))
            continue
        logits = [0 * outputs[:, 0], next(columns)] if kind == "switch" else itertools.islice(columns, kind)
        masked = [logit.where(next(allowed), -torch.inf) for logit in logits]
        found.append(Categorical(logits=torch.stack(masked, 1)))
    return found


def log_probs_and_entropies(space, outputs, log_std, masks, actions):
    parts = policies(space, outputs, log_std, masks)
    log_probs = sum(part.log_prob(own) for part, own in zip(parts, tensor(actions).T, strict=True))
    return log_probs, sum(part.entropy() for part in parts)


def dense_network(model, weights, observations):
    """Return the outputs and the values of a model with two hidden layers."""
    shift, scale, limit = (tensor(model.normalisation[f"0.{name}"]) for name in ("shift", "scale", "limit"))

    def through(trunk, head):
        features = ((tensor(observations) - shift) * scale).clamp(-limit, limit)
        for name in f"{trunk}.parts.0.0", f"{trunk}.parts.0.2":
            features = linear(features, weights[f"{name}.weight"], weights[f"{name}.bias"])
            features = getattr(torch, model.architecture["activation"])(features)
        return linear(features, weights[f"{head}.weight"], weights[f"{head}.bias"])

    if "heads.weight" in weights:
        return through("trunk", "heads")[..., :-1], through("trunk", "heads")[..., -1]
    return through("trunk", "policy"), through("value_trunk", "value")[..., 0]


def rest_of_episode(steps, first, env):
    """Return the steps from `first` up to the next that only resets."""
    return list(itertools.takewhile(lambda t: steps.valid[t, env], range(first, len(steps.valid))))


def gae(steps, lam):
    """Return the mixtures of n-step returns, and those less the values. It forms no TD errors."""
    targets = steps.values[:-1].astype(float)
    for first, env in np.argwhere(steps.valid):
        total, reach, n_step = 0.0, 1.0, []
        for t in rest_of_episode(steps, first, env):
            total, reach = total + reach * steps.rewards[t, env], reach * steps.discounts[t, env]
            n_step.append(total + reach * steps.values[t + 1, env])
        shares = np.append((1 - lam) * lam ** np.arange(len(n_step) - 1), lam ** (len(n_step) - 1))
        targets[first, env] = shares @ n_step
    return targets, targets - steps.values[:-1]


def vtrace(steps, ratios, rho_cap, trace_cap):
    """Return the targets of equation 1 in arXiv:1802.01561, and the advantages of its section 4.2."""
    rewards, discounts, values, valid = steps
    rhos, targets = np.minimum(ratios, rho_cap), values.astype(float)
    errors = rhos * (rewards + discounts * values[1:] - values[:-1])
    for first, env in np.argwhere(valid):
        for t in rest_of_episode(steps, first, env):
            reach = np.prod(discounts[first:t, env] * np.minimum(ratios[first:t, env], trace_cap))
            targets[first, env] += reach * errors[t, env]
    return targets[:-1], valid * rhos * (rewards + discounts * targets[1:] - values[:-1])


def losses(settings, steps, ratios, old_log_probs):
    """Return the function from log probabilities and values [T, B] to each step's policy and value loss."""
    if settings.method == "ppo":
        targets, advantages = gae(steps, settings.gae_lambda)
        advantages = (advantages - advantages[steps.valid].mean()) / advantages[steps.valid].std(ddof=1)
        advantages *= np.minimum(ratios, 2)
    elif settings.method == "vtrace":
        targets, advantages = vtrace(steps, ratios, settings.rho_cap, settings.trace_cap)
    else:
        targets, advantages = gae(steps, 1.0)
        advantages *= np.minimum(ratios, settings.ratio_cap)
    targets, advantages = tensor(targets), tensor(advantages)

    def clipped(log_probs, values):
        moved = (log_probs - old_log_probs).exp()
        bounded = moved.clamp(1 - settings.clip, 1 + settings.clip)
        return -torch.minimum(moved * advantages, bounded * advantages), (values - targets) ** 2

    def one_step(log_probs, values):
        return -advantages * log_probs, huber_loss(values, targets, reduction="none")

    return clipped if settings.method == "ppo" else one_step
