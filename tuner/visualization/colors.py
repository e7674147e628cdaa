"""The color palette that all diagrams and charts share."""

import colorsys

import numpy as np

from tuner.cart.splits import Array

TEXT_COLOR, MUTED_COLOR, LINE_COLOR = "#1c2430", "#566171", "#b4bcc8"
BLUE, ORANGE, GREEN = "#2f7fc1", "#e8862b", "#1fa187"
# The first few are distinguishable with the common kinds of color blindness.
_PALETTE = (BLUE, ORANGE, GREEN, "#c96aa8", "#d9b514", "#7d67cf", "#d1493f", "#8c6d4f")
_HUE_STEP = 0.381966  # The golden angle, in turns.
_MAX_TINT = 0.6  # Dark text is legible on every color up to this tint.


def get_class_color(index: int) -> str:
    if index < len(_PALETTE):
        return _PALETTE[index]
    lightness = (0.38, 0.5, 0.62)[index % 3]
    return _to_hex(255 * np.array(colorsys.hls_to_rgb(index * _HUE_STEP % 1, lightness, 0.6)))


def lighten_color(color: str, strength: float) -> str:
    """Blend `color` with white. `strength` runs from 0 (white) to 1 (the maximum tint)."""
    channels = np.frombuffer(bytes.fromhex(color[1:]), np.uint8)
    return _to_hex(255 - (255 - channels) * (_MAX_TINT * min(max(strength, 0.0), 1.0)))


def _to_hex(channels: Array) -> str:
    return "#" + channels.round().astype(np.uint8).tobytes().hex()
