"""Injects faults into a sandbox under edits and traffic, and checks the invariants."""

import argparse
import sys
from functools import partial
from pathlib import Path

from hack.faults.run import draw, run

_BREACHES_SHOWN = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m hack.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--dir", type=Path, default=Path(".sandbox"), help="where the logs stay")
    arguments = parser.parse_args()
    faults = draw(arguments.seed, arguments.faults)
    verdicts = run(arguments.dir, arguments.seed, faults, partial(print, flush=True))
    for verdict in verdicts:
        word = "held" if verdict.holds else f"BROKEN {len(verdict.breaches)} times"
        word = word if verdict.judged else "UNTRIED"
        print(f"{verdict.invariant}: {word}, in {verdict.judged:,} {verdict.of}")
        for breach in verdict.breaches[:_BREACHES_SHOWN]:
            print(f"    {breach}")
    sys.exit(not all(verdict.holds for verdict in verdicts))


if __name__ == "__main__":
    main()
