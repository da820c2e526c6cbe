"""A sample of what one update did to the weights, which depends on no name, order or layout of tensors.

A weight is known by its value before the update. After some training, hardly any two have the same.
"""

import numpy as np

WEIGHTS_IN_ALL, FEWEST_IN_A_TENSOR = 400, 4


def float_arrays(tree, path=""):
    """Return a tree's arrays of floats by their paths: flat, finite and in single precision."""
    arrays = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            arrays |= float_arrays(value, f"{path}{name}/")
        elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
            arrays[path + name] = np.nan_to_num(value.astype(np.float32).ravel(), posinf=0, neginf=0)
    return arrays


def sample(before, after):
    """Return [value before, change] for some weights of each array. It leaves out those that stood still."""
    rng, pairs = np.random.default_rng(0), {}
    count = max(FEWEST_IN_A_TENSOR, WEIGHTS_IN_ALL // len(before))
    for name, old in before.items():
        change = after[name] - old
        _, first, repeats = np.unique(old, return_index=True, return_counts=True)
        telling = [i for i in first[repeats == 1] if change[i] and old[i] != round(old[i])]
        if chosen := rng.permutation(telling)[:count].tolist():
            pairs[name] = [[float(str(old[i])), float(f"{change[i]:.5g}")] for i in chosen]
    return pairs


def found_changes(pairs, before, after):
    """Return for each sampled array how these weights changed in `after`, with NaN for any that is missing.

    A checkpoint has copies of a model that no update touches, so the nearest change counts.
    """
    paths = [path for path in before if path in after and after[path].shape == before[path].shape]
    old = np.concatenate([before[path] for path in paths])
    change = np.concatenate([after[path] for path in paths]) - old
    wanted = np.isin(old, np.float32([value for sampled in pairs.values() for value, _ in sampled]))
    old, change = old[wanted], change[wanted]

    def nearest(value, expected):
        candidates = change[old == np.float32(value)]
        return min(candidates, key=lambda found: abs(found - expected), default=np.nan)

    return {name: np.array([nearest(*pair) for pair in sampled]) for name, sampled in pairs.items()}


def relative_error(pairs, found):
    """Return how far the changes are from the sampled ones, beyond rounding, as a share of their size."""
    values, expected = np.array(pairs).T
    rounding = 2 * np.spacing(np.float32(abs(values)))
    return np.linalg.norm(np.maximum(abs(found - expected) - rounding, 0)) / np.linalg.norm(expected)
