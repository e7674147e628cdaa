"""Validating the path of an input file."""

from difflib import get_close_matches
from pathlib import Path

from tuner.errors import InvalidInputError, NotFoundError


def require_file(name: str | Path) -> Path:
    """Return the path of a readable, non-empty file. If it is absent, suggest a similar path."""
    path = Path(name).expanduser()
    try:
        if path.is_dir():
            raise InvalidInputError(f"{path} is a directory. Pass the path of a file.")
        if not path.exists():
            similar = _find_similar_path(path)
            hint = f" Did you mean {str(similar)!r}?" if similar else ""
            raise NotFoundError(f"no file named {str(path)!r}.{hint}")
        if not path.is_file():
            raise InvalidInputError(
                f"{path} is a pipe or a device. Save its content to a file first."
            )
        with path.open("rb") as file:
            if not file.read(1):
                raise InvalidInputError(f"{path} is empty.")
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}.") from error
    return path


def _find_similar_path(path: Path) -> Path | None:
    if path.exists():
        return path
    directory = _find_similar_path(path.parent)
    if directory is None or not directory.is_dir():
        return None
    entries = {entry.name.casefold(): entry for entry in directory.iterdir()}
    similar = get_close_matches(path.name.casefold(), entries, n=1)
    return entries[similar[0]] if similar else None
