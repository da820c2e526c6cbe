"""The `hpcrl` command, which is also `python -m hpcrl`."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import hpcrl
from hpcrl.runtime import entry
from hpcrl.runtime.catalogue import APPLICATIONS
from hpcrl.runtime.comm import launcher, signals
from hpcrl.runtime.errors import UsageError

AXES = ("steps", "time", "cpu-hours")
USES = {
    "robot": "SAC or PPO, for continuous actions: a robot, MuJoCo, a task with goals",
    "actor_critic": "PPO, PQN or IMPALA, for any kind of action and a fast simulator, or Atari",
    "unizero": "MuZero-style planning (UniZero), for costly steps, or several tasks for one model",
    "ncnes": "evolution strategies (NCNES), for many CPUs, or rewards that come late",
    "gomoku": "AlphaZero, for five in a row: freestyle, standard or renju",
    "alphazero": "AlphaZero, for any other board game: OpenSpiel's, or your own",
    "robot.autoencoder": "a spatial autoencoder, for a robot that sees camera images",
}


def main() -> NoReturn:
    name = sys.argv[1].replace("-", "_") if len(sys.argv) > 1 else ""
    if name in APPLICATIONS:
        del sys.argv[1]
        sys.path.append(os.getcwd())  # `python -m` finds env.id=my_module:MyEnv-v0 there too.
        entry.main(f"hpcrl.{name}.app:APP")
    if "env.id=solver" in sys.argv:  # Or the solver would wait for ever after a mistyped application.
        entry.run_and_exit(lambda: _refuse_with_solver(name))
    if name == "sweep":
        signals.catch()
    if name in ("sweep", "report"):
        sys.path.append(os.getcwd())
    arguments, further = parser().parse_known_args()
    if further and (name != "sweep" or any(word.startswith("-") for word in further)):
        parser().error(f"unrecognized arguments: {' '.join(further)}")
    if further:  # Settings that follow a flag.
        arguments.settings += further
    entry.run_and_exit(lambda: _run(arguments))


def _refuse_with_solver(name: str) -> NoReturn:
    from hpcrl.runtime.comm.connection import connect

    connect()
    advice = " For several runs, start a job for each." if name == "sweep" else ""
    raise UsageError(f"a compiled solver goes with hpcrl robot or actor_critic, and not with {name}.{advice}")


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

    _add_study_commands(commands)
    doctor = commands.add_parser("doctor", help="check MPI, GPUs and the disk, alone or under a launcher")
    doctor.add_argument("directory", nargs="?", default=".", help="where to try a write (here)")
    commands.add_parser("solver-files", help="print the folder of the C and Fortran sources for a solver")
    return top


def _add_study_commands(commands: Any) -> None:
    sweep = commands.add_parser(
        "sweep",
        help="run a grid of settings, or tune some, in one job",
        description="Run a study in the folder run.dir, on any number of ranks. The same line resumes.",
    )
    sweep.add_argument("app", metavar="APP", help="an application, or your own as my_module:APP")
    sweep.add_argument(
        "settings", metavar="SETTING", nargs="*", help="FILE.yaml or key=value, for all trials"
    )
    repeated: dict[str, Any] = {"action": "append", "default": []}
    sweep.add_argument("--vary", metavar="KEY=A,B,C", help="try each value; repeat it for a grid", **repeated)
    sweep.add_argument("--tune", metavar="KEY=LOW:HIGH[:log]", help="search a range; repeat it", **repeated)
    sweep.add_argument("--trials", metavar="T", type=int, help="how many trials --tune has")
    sweep.add_argument("--no-pruning", dest="prune", action="store_false", help="let poor trials finish too")
    sweep.add_argument(
        "--new-seeds", metavar="S", type=int, default=3, help="new seeds for the best trial (%(default)s)"
    )
    sweep.add_argument(
        "--ranks-per-trial", metavar="K", type=int, help="ranks of each trial (1, or env.ranks)"
    )
    sweep.add_argument("--dry-run", action="store_true", help="check, and list the folder and its trials")

    report = commands.add_parser("report", help="compare groups of runs, with intervals over their seeds")
    report.add_argument("runs", metavar="DIRECTORY", nargs="+", help="a study, a run, or a folder of them")
    report.add_argument(
        "--out",
        metavar="FILE",
        help="also write .html or .pdf, with learning curves, or the table as .csv or .tex",
    )
    report.add_argument("--json", action="store_true", help="print one object in place of the tables")


def _run(arguments: argparse.Namespace) -> int:
    if arguments.command == "sweep":
        from hpcrl.tools.study.sweep import sweep

        return sweep(arguments)
    if arguments.command == "doctor":
        from hpcrl.tools.doctor import examine

        return examine(arguments.directory)
    if launcher.rank():
        return 0
    if arguments.command == "solver-files":
        print(Path(hpcrl.__file__).parent / "envs" / "simulators" / "files")
    elif arguments.command == "status":
        from hpcrl.tools.status import print_status

        print_status(arguments.runs, as_json=arguments.json)
    elif arguments.command == "report":
        from hpcrl.tools.study.report import print_report

        print_report(arguments.runs, arguments.out, as_json=arguments.json)
    else:
        from hpcrl.tools.plot import plot

        plot(arguments.runs, arguments.out, axis=arguments.x, patterns=arguments.metric)
    return 0
