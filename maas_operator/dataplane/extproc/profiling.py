"""What a running sidecar is doing, as plain text under /debug/pprof/."""

import asyncio
import cProfile
import gc
import io
import pstats
import resource
import sys
from collections import Counter

from aiohttp import web

_MAX_SECONDS = 120
_ROWS = 60


def routes() -> list[web.RouteDef]:
    profiling = asyncio.Lock()

    async def profile(request: web.Request) -> web.Response:
        seconds = request.query.get("seconds", "30")
        if not (len(seconds) < 4 and seconds.isdecimal() and 0 < int(seconds) <= _MAX_SECONDS):
            raise web.HTTPBadRequest(text=f"seconds must be from 1 to {_MAX_SECONDS}.\n")
        if profiling.locked():
            raise web.HTTPConflict(text="A profile is being taken. Wait for it to end.\n")
        async with profiling:
            with cProfile.Profile() as profiler:
                await asyncio.sleep(int(seconds))
        text = io.StringIO()
        pstats.Stats(profiler, stream=text).sort_stats("tottime").print_stats(_ROWS)
        return web.Response(text=text.getvalue())

    return [
        web.get("/debug/pprof/", _index),
        web.get("/debug/pprof/tasks", _tasks),
        web.get("/debug/pprof/heap", _heap),
        web.get("/debug/pprof/profile", profile),
    ]


async def _index(request: web.Request) -> web.Response:
    return web.Response(text="tasks\nheap\nprofile?seconds=30\n")


async def _tasks(request: web.Request) -> web.Response:
    """Places in the code only: a task's arguments and results may be secret."""
    lines = []
    for task in asyncio.all_tasks():
        lines.append(task.get_name())
        waiting: object = task.get_coro()
        while frame := getattr(waiting, "cr_frame", None):
            lines.append(
                f"  {frame.f_code.co_qualname} {frame.f_code.co_filename}:{frame.f_lineno}"
            )
            waiting = getattr(waiting, "cr_await", None)
    return web.Response(text="\n".join(lines) + "\n")


async def _heap(request: web.Request) -> web.Response:
    """Containers, and the strings and bytes that they hold, by type."""
    containers = gc.get_objects()
    leaves = {id(one): one for one in gc.get_referents(*containers) if not gc.is_tracked(one)}
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for one in (*containers, *leaves.values()):
        name = type(one).__qualname__
        sizes[name] += sys.getsizeof(one, 0)
        counts[name] += 1
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    rows = [f"{size:>12} {counts[name]:>9} {name}" for name, size in sizes.most_common(_ROWS)]
    head = [f"peak resident KiB: {peak}", f"{'bytes':>12} {'objects':>9} type"]
    return web.Response(text="\n".join([*head, *rows]) + "\n")
