"""Planning with Gumbel noise and sequential halving (Danihelka et al., ICLR 2022).

`scale` is the paper's c_scale, applied to action values as they are. `noise` [A] is the root's Gumbel
sample, or zeros for the best move without exploration.
"""

import numpy as np

from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64, kernel
from hpcrl.search.tree import NONE, ROOT, Nodes, action_value

C_VISIT = 50.0


@in_place_kernel
def considered_visits(considered: int, simulations: int, done: int) -> int:
    """Return how many visits the root action of the next simulation has had so far."""
    if considered <= 1:
        return done
    halvings = int(np.ceil(np.log2(considered)))
    visits = 0
    while True:
        each = max(1, simulations // (halvings * considered))
        if done < each * considered:
            return visits + done // considered
        done -= each * considered
        visits += each
        considered = max(2, considered // 2)


@in_place_kernel
def _completion(nodes: Nodes, index: int, scale: float) -> tuple[float, float, float, int]:
    """Return the value that stands in for unvisited actions, the factor on values, a ceiling, and visits."""
    visits = most = 0
    mass = weighted = 0.0
    ceiling = -np.inf
    child = nodes[index].first_child
    while child != NONE:
        value = action_value(nodes, child)
        visits += nodes[child].visits
        most = max(most, nodes[child].visits)
        mass += nodes[child].prior
        weighted += nodes[child].prior * value
        ceiling = max(ceiling, value)
        child = nodes[child].next_sibling
    mixed = (nodes[index].value + (visits * weighted / mass if visits else 0.0)) / (1 + visits)
    if nodes[index].untried != NONE:
        ceiling = max(ceiling, mixed)
    return mixed, (C_VISIT + most) * scale, ceiling, visits


@in_place_kernel
def select_interior(nodes: Nodes, priors: Floats, index: int, scale: float) -> tuple[int, int]:
    """Return the action whose visits lag the improved policy most, and its child or NONE."""
    node = nodes[index]
    if node.first_child == NONE:
        return node.untried, NONE
    mixed, factor, ceiling, visits = _completion(nodes, index, scale)
    total, unvisited_mass = 0.0, 1.0
    child = node.first_child
    while child != NONE:
        total += nodes[child].prior * np.exp(factor * (action_value(nodes, child) - ceiling))
        unvisited_mass -= nodes[child].prior
        child = nodes[child].next_sibling
    best_action, best_child, best_score = node.untried, NONE, -np.inf
    if node.untried != NONE:
        weight, prior = np.exp(factor * (mixed - ceiling)), priors[index, node.untried]
        total += max(unvisited_mass, prior) * weight
        best_score = prior * weight / total
    child = node.first_child
    while child != NONE:
        improved = nodes[child].prior * np.exp(factor * (action_value(nodes, child) - ceiling)) / total
        score = improved - nodes[child].visits / (1 + visits)
        if score > best_score:
            best_action, best_child, best_score = nodes[child].action, child, score
        child = nodes[child].next_sibling
    return best_action, best_child


@kernel
def sample_noise(noise: Floats, explore: bool, rng: np.random.Generator) -> None:
    """Fill the root's `noise` with a Gumbel sample, or with zeros if the search does not explore."""
    for action in range(len(noise)):
        noise[action] = -np.log(-np.log(max(rng.random(), 1e-300))) if explore else 0.0


@kernel
def rank_root_actions(priors: Floats, noise: Floats, candidates: np.ndarray) -> int:
    """Fill `candidates` with the actions of highest noise + log prior, best first. Returns their number."""
    scores = np.empty(len(candidates))
    count = 0
    for action in range(priors.shape[1]):
        if priors[0, action] > 0:
            score = noise[action] + np.log(priors[0, action])
            place = count
            count = min(count + 1, len(candidates))
            while place > 0 and scores[place - 1] < score:
                if place < count:
                    scores[place], candidates[place] = scores[place - 1], candidates[place - 1]
                place -= 1
            if place < count:
                scores[place], candidates[place] = score, action
    return count


@in_place_kernel
def best_root_child(nodes: Nodes, noise: Floats, scale: float, visits: int) -> int:
    """Return the best of the root's children that have had exactly `visits` visits."""
    _, factor, _, _ = _completion(nodes, ROOT, scale)
    best, best_score = NONE, -np.inf
    child = nodes[0].first_child
    while child != NONE:
        node = nodes[child]
        if node.visits == visits:
            score = noise[node.action] + np.log(node.prior) + factor * action_value(nodes, child)
            if score > best_score:
                best, best_score = child, score
        child = node.next_sibling
    return best


@inlined_kernel
def select_root(
    nodes: Nodes,
    noise: Floats,
    candidates: np.ndarray,
    considered: int,
    simulations: int,
    done: int,
    scale: float,
) -> tuple[int, int]:
    """Return the root's action by sequential halving after `done` simulations, and its child or NONE.

    candidates, considered: as `rank_root_actions` has filled and counted them.
    """
    if done < considered:
        return int64(candidates[done]), int64(NONE)
    child = best_root_child(nodes, noise, scale, considered_visits(considered, simulations, done))
    return int64(nodes[child].action), int64(child)


@in_place_kernel
def root_policy(nodes: Nodes, priors: Floats, noise: Floats, scale: float, policy: Floats) -> int:
    """Write the root's improved policy into `policy`, and return the child that the halving has left."""
    mixed, factor, ceiling, _ = _completion(nodes, ROOT, scale)
    weight = np.exp(min(0.0, factor * (mixed - ceiling)))
    for action in range(len(policy)):
        policy[action] = priors[0, action] * weight
    most = 0
    child = nodes[0].first_child
    while child != NONE:
        node = nodes[child]
        policy[node.action] = node.prior * np.exp(factor * (action_value(nodes, child) - ceiling))
        most = max(most, node.visits)
        child = node.next_sibling
    total = policy.sum()
    for action in range(len(policy)):
        policy[action] /= total
    return best_root_child(nodes, noise, scale, most)
