import numpy as np

from hpcrl.rl.replay import ReplayBuffer


def test_a_buffer_that_grows_holds_what_a_plain_list_would():
    rng, added = np.random.default_rng(0), 0
    replay, expected = ReplayBuffer(5, {"pair": ((2,), np.int64)}), []
    for _ in range(300):
        if rng.random() < 0.2:
            replay.grow(replay.capacity + int(rng.integers(1, 4)))
        rows = [[added + row, -added - row] for row in range(rng.integers(1, 9))]
        replay.add({"pair": np.array(rows)})
        added, expected = added + len(rows), (expected + rows)[-replay.capacity :]
        assert replay.take(np.arange(len(replay)))["pair"].tolist() == expected
