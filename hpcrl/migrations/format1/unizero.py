"""UniZero's files in format 1."""

ADDED_KEYS = {
    "env.masks": False,
    "env.drop": None,
    "env.atari_keywords": False,
    "learning.normalise_observations": False,
    "learning.normalise_rewards": False,
    "loss.skip_gradient": True,
    "eval.share": None,
}
