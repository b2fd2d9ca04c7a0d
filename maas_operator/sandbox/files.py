"""Files that another process reads while we write them."""

from pathlib import Path


def replace_file(path: Path, content: bytes) -> Path:
    """Give a file, which only its owner may read, new content in one step."""
    if not (path.exists() and path.read_bytes() == content):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.new")
        draft.touch(0o600)
        draft.write_bytes(content)
        draft.replace(path)
    return path
