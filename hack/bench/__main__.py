"""Runs the benchmarks and prints one table for each. Peers are binaries built elsewhere."""

import argparse
import subprocess
import sys

# Each benchmark, and the options that it takes.
BENCHMARKS = {
    "operator": ["go-controller", "runs", "patience"],
    "sidecar": ["go-processor", "runs"],
    "enforcement": ["litellm", "runs"],
    "api": ["go-api", "runs"],
    "commands": ["runs"],
    "soak": ["minutes"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=BENCHMARKS, help="may be repeated")
    for option in dict.fromkeys(name for names in BENCHMARKS.values() for name in names):
        takers = ", ".join(name for name, options in BENCHMARKS.items() if option in options)
        parser.add_argument(f"--{option}", dest=option, action="append", help=f"for: {takers}")
    given = vars(parser.parse_args())
    failed = False
    for name in given["only"] or BENCHMARKS:
        flags = [f"--{flag}={value}" for flag in BENCHMARKS[name] for value in given[flag] or ()]
        print(f"\n## {name}\n", flush=True)
        # A process each, since one with a peer moves into a network of its own.
        failed |= bool(subprocess.call([sys.executable, "-m", f"hack.bench.{name}", *flags]))
    sys.exit(failed)


main()
