"""Catching what an environment must never give, before it reaches a network or a replay."""

import numpy as np
from numpy.typing import ArrayLike

from hpcrl.runtime.errors import Fault


def require_finite(env_id: str, *, observations: ArrayLike = 0, rewards: ArrayLike = 0) -> None:
    """Blame the environment for a NaN or an infinity. Takes whole batches, since each call has a cost."""
    for what, given in (("an observation", observations), ("a reward", rewards)):
        values = np.asarray(given)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            first = values[~np.isfinite(values)][0]
            raise Fault(f"{env_id} gave {what} that is not finite ({first}). Mend the environment.")
