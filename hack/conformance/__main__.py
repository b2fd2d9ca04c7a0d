"""Runs tests against real Istio and Kuadrant programs. See docs/conformance.md."""

import argparse
import os
import sys
import tempfile
from dataclasses import MISSING, fields
from pathlib import Path

from hack.bench.isolation import keep_to_loopback
from hack.conformance.programs import ProgramPaths, download_sandbox_programs


def parse_existing_path(text):
    path = Path(text).resolve()
    if not path.exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return path


def build_parser():
    parser = argparse.ArgumentParser(prog="python -m hack.conformance", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    replay = commands.add_parser("authorino", help="replay the policy test through Authorino")
    replay.add_argument("authorino", type=parse_existing_path, help="Authorino's binary")
    replay.add_argument("--worlds", type=int, default=60, help="the number of random catalogs")
    platform = commands.add_parser(
        "platform",
        help="run tests/gateway against the real programs",
        epilog="All other arguments are passed to pytest.",
        allow_abbrev=False,
    )
    for field in fields(ProgramPaths):
        platform.add_argument(
            "--" + field.name.replace("_", "-"),
            type=parse_existing_path,
            required=field.default is MISSING,
            metavar="PATH",
            help=field.metadata["help"],
        )
    platform.add_argument(
        "--serve", action="store_true", help="run no tests; keep the platform up until SIGINT"
    )
    return parser


def run_authorino_command(options):
    from hack.conformance.replay import replay_policies

    with tempfile.TemporaryDirectory(prefix="maas-conformance-") as directory:
        return replay_policies(options.authorino, Path(directory), options.worlds)


def run_platform_command(options, pytest_arguments):
    from hack.conformance.runner import run_scenarios, serve_platform

    paths = ProgramPaths(**{f.name: getattr(options, f.name) for f in fields(ProgramPaths)})
    return serve_platform(paths) if options.serve else run_scenarios(paths, pytest_arguments)


def main():
    parser = build_parser()
    options, pytest_arguments = parser.parse_known_args()
    if pytest_arguments and (options.command == "authorino" or options.serve):
        parser.error(f"unrecognized arguments: {' '.join(pytest_arguments)}")
    download_sandbox_programs()
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Children exec at once. gRPC logs each fork.
    keep_to_loopback()
    if options.command == "authorino":
        return run_authorino_command(options)
    return run_platform_command(options, pytest_arguments)


if __name__ == "__main__":
    sys.exit(main())
