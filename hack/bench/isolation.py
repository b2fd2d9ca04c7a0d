"""Some peers listen on every interface and have no flag for it."""

import os
import sys


def keep_to_loopback():
    """Starts this program again in a network namespace with only loopback, and private mounts."""
    if "MAAS_OWN_NETWORK" not in os.environ:
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", *sys.orig_argv]
        # Not as a mapped root, which PostgreSQL refuses to run as.
        as_self = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        command = ["unshare", *as_self, "--net", "--mount", *inside]
        os.execvpe("unshare", command, os.environ | {"MAAS_OWN_NETWORK": "1"})
