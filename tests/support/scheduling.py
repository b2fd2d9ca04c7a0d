"""Distributes tests among xdist's workers."""

from xdist.scheduler import LoadFileScheduling

_SHARED_DIRECTORY = "tests/gateway/"


class SharedPlatformScheduling(LoadFileScheduling):
    """Like `--dist loadfile`, but one worker runs all gateway scenarios, so one platform starts."""

    def _split_scope(self, nodeid):
        is_shared = nodeid.startswith(_SHARED_DIRECTORY)
        return _SHARED_DIRECTORY if is_shared else super()._split_scope(nodeid)
