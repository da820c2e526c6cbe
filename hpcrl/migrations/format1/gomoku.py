"""Gomoku's files in format 1."""

ADDED_KEYS = {
    "network.lines": False,
    "network.points": 0,
    "network.shapes": False,
    "network.dilated": False,
    "search.solver": False,
    "selfplay.balanced": 0.0,
    "selfplay.opening_stones": 0,
    "selfplay.agree_draws": False,
    "replay.recent": 1.0,
    "replay.obvious": 1.0,
    "replay.value_lambda": 1.0,
    "replay.max_lag": None,
    "trainer.batch_by_ranks": True,
    "trainer.halve_at": None,
    "trainer.muon": False,
    "trainer.value_weight": 1.0,
    "trainer.averaging": 0.0,
    "trainer.shape_prior": False,
}
