"""Each rank's memory while a slowed trainer holds two actors back, on the strategy game."""

import tempfile
import time

from examples.actor_critic.clipped import one_step_clipped
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

SAMPLES, SECONDS_APART, WARM_UP_UPDATES = 4, 10, 10


def slow_method(network, batch, settings):
    time.sleep(0.5)
    return one_step_clipped(network, batch, settings)


def main():
    slow = "learning.method=tests.benchmarks.actor_critic_memory:slow_method"
    with machine_to_ourselves(), tempfile.TemporaryDirectory() as directory:
        settings = f"run.dir={directory}", "run.log_seconds=1", "eval.every_seconds=1", "eval.episodes=16"
        with launch.Started("hpcrl.actor_critic", slow, "actor.games=128", *settings, ranks=3) as job:
            job.wait_until(
                lambda: any(row["updates"] >= WARM_UP_UPDATES for row in launch.metrics(directory))
            )
            for sample in range(SAMPLES):
                time.sleep(SECONDS_APART if sample else 0)
                last = launch.metrics(directory)[-1]
                sizes = ", ".join(f"{rank.memory_info().rss / 2**20:.0f}" for rank in job.ranks())
                print(f"{last['seconds']:.0f} s, {last['updates']} updates: {sizes} MiB", flush=True)
            rows = launch.metrics(directory)
    busy = [row["busy/actor"] for row in rows if "busy/actor" in row]
    print(f"The actors worked {sum(busy) / len(busy):.0%} of the time.")
    print(f"The largest lag was {max(row.get('largest_lag', 0) for row in rows)} updates.")


if __name__ == "__main__":
    main()
