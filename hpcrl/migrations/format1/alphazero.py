"""The other board games' files in format 1."""

ADDED_KEYS = {
    "selfplay.balanced": 0.0,
    "replay.recent": 1.0,
    "replay.obvious": 1.0,
    "replay.value_lambda": 1.0,
    "replay.max_lag": None,
    "trainer.batch_by_ranks": True,
    "trainer.halve_at": None,
    "trainer.muon": False,
    "trainer.value_weight": 1.0,
    "trainer.averaging": 0.0,
}
