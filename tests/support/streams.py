"""Reading replies the slow and obvious way, to judge the sidecar's reading by."""

import json
import re


def payloads(stream):
    """The data of each complete server-sent event."""
    found, data = [], []
    for line in re.split(rb"\r\n|\n|\r", stream)[:-1]:
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif not line and data:
            found.append(b"\n".join(data))
            data = []
    return found


def kuadrant_count(body):
    """`usage.total_tokens` of a JSON body, or of a stream's second-to-last event."""
    document = body if body.startswith(b"{") else payloads(body)[-2]
    return json.loads(document)["usage"]["total_tokens"]
