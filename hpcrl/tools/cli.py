"""The `hpcrl` command, which is also `python -m hpcrl`."""

import argparse
import os
import sys
from typing import NoReturn

import hpcrl
from hpcrl.runtime import entry
from hpcrl.runtime.catalogue import APPLICATIONS
from hpcrl.runtime.comm import launcher

AXES = ("steps", "time", "cpu-hours")
USES = {
    "robot": "SAC or PPO, for continuous actions: a robot, MuJoCo, a task with goals",
    "actor_critic": "IMPALA or A2C, for discrete actions and a fast simulator, or Atari",
    "unizero": "MuZero-style planning (UniZero), for costly steps, or several tasks for one model",
    "ncnes": "evolution strategies (NCNES), for many CPUs, late rewards, or an unusual action space",
    "gomoku": "AlphaZero, for five in a row: freestyle, standard or renju",
    "robot.autoencoder": "a spatial autoencoder, for a robot that sees camera images",
}


def main() -> NoReturn:
    name = sys.argv[1].replace("-", "_") if len(sys.argv) > 1 else ""
    if name in APPLICATIONS:
        del sys.argv[1]
        sys.path.append(os.getcwd())  # `python -m` finds env.id=my_module:MyEnv-v0 there too.
        entry.main(f"hpcrl.{name}.app:APP")
    arguments = parser().parse_args()
    entry.run_and_exit(lambda: _run(arguments))


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="hpcrl",
        description="Reinforcement learning on HPC clusters. Choose a method, or a tool.",
        epilog="`hpcrl APP ...` is the same as `python -m hpcrl.APP ...`. See `hpcrl APP --help`.",
    )
    top.add_argument("--version", action="version", version=f"hpcrl {hpcrl.__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, use in USES.items():
        commands.add_parser(name, help=use)
    runs = "a run directory, or a folder of them"

    status = commands.add_parser("status", help="show how runs stand, and which role limits them")
    status.add_argument("runs", metavar="RUN", nargs="+", help=runs)
    status.add_argument("--json", action="store_true", help="print an object, or for many runs a list")

    plot = commands.add_parser("plot", help="draw the curves of runs, with bands over their seeds")
    plot.add_argument("runs", metavar="RUN", nargs="+", help=runs)
    plot.add_argument("--out", metavar="FILE", default="curves.png", help=".png, .svg or .pdf (%(default)s)")
    plot.add_argument("--x", choices=AXES, default="steps", help="the horizontal axis (%(default)s)")
    plot.add_argument(
        "--metric",
        metavar="NAME",
        action="append",
        default=[],
        help="a metric, or a pattern such as 'busy/*'; repeat it for more (the application's main ones)",
    )

    doctor = commands.add_parser("doctor", help="check MPI, GPUs and the disk, alone or under a launcher")
    doctor.add_argument("directory", nargs="?", default=".", help="where to try a write (here)")
    return top


def _run(arguments: argparse.Namespace) -> int:
    if arguments.command == "doctor":
        from hpcrl.tools.doctor import examine

        return examine(arguments.directory)
    if launcher.rank():
        return 0
    if arguments.command == "status":
        from hpcrl.tools.status import print_status

        print_status(arguments.runs, as_json=arguments.json)
    else:
        from hpcrl.tools.plot import plot

        plot(arguments.runs, arguments.out, axis=arguments.x, patterns=arguments.metric)
    return 0
