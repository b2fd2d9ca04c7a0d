"""Times each command as a user runs it, on a small and a large catalog."""

import argparse
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from hack.bench.report import Row, alternate, print_table
from maas_operator.resources.manifests import to_yaml
from maas_operator.sandbox.process import MAAS_OPERATOR
from tests.support import clusters, objects, rbac
from tests.support.scene import prepare

SMALL, LARGE = 20, 2000
TEAM_SIZE = 10


def site(models, limit=1000):
    """Each model has a grant, and two subscriptions that it shares with nine others."""
    names = [f"model-{number}" for number in range(models)]
    found = [make(name) for name in names for make in (objects.model_ref, objects.route)]
    for number, name in enumerate(names):
        found.append(objects.grant(name, name, groups=["staff", f"team-{number // TEAM_SIZE}"]))
    for team in range(models // TEAM_SIZE):
        shared = names[team * TEAM_SIZE :][:TEAM_SIZE]
        for tier, group in ("free", "staff"), ("paid", f"team-{team}"):
            rates = [(limit, "1m")]
            found.append(
                objects.subscription(f"{tier}-{team}", *shared, groups=[group], rates=rates)
            )
    return found


def commands(old, new):
    caller = "explain", "--user=ann", "--group=staff"
    return {
        "render": ["render", old],
        "explain one call, files": [*caller, "--model=model-7", "-f", old],
        "explain all of a caller, files": [*caller, "-f", old],
        "diff, files, every limit changed": ["diff", new, "--from", old],
        "explain one call, cluster": [*caller, "--model=model-7"],
        "diff, cluster, every limit changed": ["diff", new],
        "status": ["status"],
    }


def seconds(arguments, env):
    start = time.perf_counter()
    result = subprocess.run([*MAAS_OPERATOR, *arguments], env=env, capture_output=True, check=False)
    assert result.returncode in (0, 1), result.stderr
    assert result.stdout, result.stderr
    return time.perf_counter() - start


def rows(runs=3):
    yield Row("`--help`", "s", [seconds(["--help"], None) for _ in range(runs)])
    times = {}
    with tempfile.TemporaryDirectory() as name, clusters.control_plane(Path(name)) as cluster:
        prepare(cluster)
        env = os.environ | {"KUBECONFIG": str(rbac.create_inspector_kubeconfig(cluster))}
        old, new = Path(name, "old.yaml"), Path(name, "new.yaml")
        for size in SMALL, LARGE:
            old.write_text(to_yaml(site(size)))
            new.write_text(to_yaml(site(size, limit=2000)))
            cluster.apply_all(site(size))
            work = commands(old, new)
            samples = alternate(runs, *(partial(seconds, words, env) for words in work.values()))
            times[size] = dict(zip(work, samples, strict=True))
    for work, large in times[LARGE].items():
        small = times[SMALL][work]
        label = f"{work}, {LARGE:,} models"
        yield Row(label, "s", large, small, f"{SMALL} models", at_most=LARGE / SMALL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    print_table(rows(parser.parse_args().runs))


if __name__ == "__main__":
    main()
