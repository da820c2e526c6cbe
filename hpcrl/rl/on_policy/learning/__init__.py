"""From rollouts to updates of the weights."""
