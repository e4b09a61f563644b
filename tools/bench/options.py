"""The command line. It needs only the standard library, since it is read before the peers are installed."""

import argparse
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SUITES = ["seeds", "operators", "layers", "indexing", "user-ops", "models"]
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "jax": "XLA"}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/bench", description="Times irc beside its peers and checks every answer.")
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all that can run)")
    add("--models", type=Path, metavar="DIR", help="a folder of NAME.onnx and NAME.inputs.npz, for `models`")
    add("--only", metavar="REGEX", help="runs only the cases whose name matches")
    add("--quick", action="store_true", help="measures briefly")
    add("--rounds", type=int, default=1, help="repeats everything and keeps each one's best median")
    add("--peers", help=f"some of {','.join(PEERS)} (default: those of each suite)")
    add("--threads", type=int, default=min(2, len(os.sched_getaffinity(0))))
    add("--irc", type=Path, default=ROOT / "build/bin/irc", metavar="PATH")
    add("--irc-args", default="", metavar="ARGS", help="more options for irc, as in --irc-args='--precision bf16'")
    add("--tolerance", type=float, help="the relative error allowed, instead of each case's own")
    add("--python", default=os.environ.get("IRC_BENCH_PYTHON"), help="a Python that has the peers ($IRC_BENCH_PYTHON)")
    add("--keep", type=Path, metavar="DIR", help="keeps the cases' files and results there")
    add("--no-write", action="store_true", help="leaves the docs alone; implied by options that change the tables")
    args = parser.parse_args()

    args.suites = args.suites or [name for name in SUITES if name != "models" or args.models]
    args.peers = args.peers and args.peers.split(",")
    for name in {*args.suites} - {*SUITES} | {*(args.peers or [])} - {*PEERS}:
        parser.error(f"there is no suite or peer named {name}")
    if "models" in args.suites and not (args.models and args.models.is_dir()):
        parser.error("the suite `models` needs --models DIR")
    if not 1 <= args.threads <= len(os.sched_getaffinity(0)) or args.rounds < 1:
        parser.error("--threads must be from 1 to the number of CPUs, and --rounds at least 1")
    if not args.irc.is_file():
        parser.error(f"there is no {args.irc}; build it with tools/setup.sh demo")
    args.irc = args.irc.resolve()
    args.no_write |= bool(args.only or args.quick or args.peers or args.irc_args or args.tolerance)
    return args
