"""Truncation of long labels for display. Rules and exported code keep the full text."""

MAX_LABEL_LENGTH = 60
_SUFFIX_LENGTH = 15


def truncate_label(label: str) -> str:
    """Elide the middle of a long `label`, since paths and URLs often differ only at the end."""
    if len(label) <= MAX_LABEL_LENGTH:
        return label
    return f"{label[: MAX_LABEL_LENGTH - _SUFFIX_LENGTH - 1]}…{label[-_SUFFIX_LENGTH:]}"
