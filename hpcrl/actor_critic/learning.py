"""What a training method of the user's own is given."""

from hpcrl.rl.on_policy.learning.own_method import Batch

__all__ = ["Batch"]
