import pytest

from tests.gomoku.running import train


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """Four in a row on 6x6, trained in one process, which makes it the same run every time."""
    settings = ["run.steps=9000", "network.channels=16", "selfplay.games=32", "search.simulations=16"]
    settings += ["replay.window=4000", "trainer.batch_size=64", "gate.pairs=8", "gate.max_pairs=48"]
    settings += ["search.solver=false", "trainer.shape_prior=false"]  # Or little is left to learn.
    return train(tmp_path_factory.mktemp("gomoku") / "run", *settings)
