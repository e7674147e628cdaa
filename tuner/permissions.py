"""File permissions for data derived from another file."""

import os
import stat
import sys
from pathlib import Path

UNRESTRICTED = 0o777


def get_permission_mask(source: Path | None, destination: Path) -> int:
    """Return the mode bits with which `destination` is no more readable than `source`."""
    if source is None or sys.platform == "win32" or not source.expanduser().exists():
        return UNRESTRICTED
    source, destination = source.expanduser().resolve(), destination.resolve()
    group_id = _get_group_id(destination)
    # A directory above both files protects both. Any other protects only the source.
    required_bits = dict.fromkeys(set(source.parents) - set(destination.parents), stat.S_IXOTH)
    mask = UNRESTRICTED
    for path, other_bit in (required_bits | {source: stat.S_IROTH}).items():
        status = path.stat()
        if not status.st_mode & other_bit:
            is_group_allowed = status.st_gid == group_id and status.st_mode & other_bit << 3
            mask &= stat.S_IRWXU | (stat.S_IRWXG if is_group_allowed else 0)
    return mask


def _get_group_id(path: Path) -> int:
    """Return the group that `path` has, or will have once it is created."""
    existing = next(candidate for candidate in (path, *path.parents) if candidate.exists())
    status = existing.stat()
    is_inherited = status.st_mode & stat.S_ISGID or sys.platform == "darwin"
    return status.st_gid if existing == path or is_inherited else os.getegid()
