"""Fuzzes our parsers with libFuzzer, one process each. Exits with 1 on a crash, hang or growth."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["maas_operator"], enable_loader_override=False):
    from hack.fuzz.targets import TARGETS

CAPS = ["-rss_limit_mb=512", "-timeout=5", "-max_len=16384"]


def fuzz(name, directory, seconds, seed):
    """It ends the process."""
    corpus = directory / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(TARGETS[name].seeds):
        (corpus / f"seed-{number}").write_bytes(data)
    flags = [f"-max_total_time={seconds}", f"-seed={seed}", f"-artifact_prefix={corpus}-"]
    flags += ["-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *CAPS, *flags, str(corpus)], TARGETS[name].check)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, help="only this one, with all its output")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--dir", type=Path, default=Path(".sandbox/fuzz"), help="for the inputs")
    options = parser.parse_args()
    if options.target:
        fuzz(options.target, options.dir, options.seconds, options.seed)
    failed = False
    for name in TARGETS:
        command = [*sys.orig_argv, "--target", name]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        tally = re.search(r"stat::number_of_executed_units: (\d+)", run.stderr)
        print(f"{name}: {int(tally[1]) if tally else 0:,} inputs", flush=True)
        if run.returncode:
            print(run.stdout, *run.stderr.splitlines()[-12:], sep="\n", flush=True)
        failed |= bool(run.returncode)
    sys.exit(failed)


main()
