"""From a fixed camera's pictures to tracks. It needs the `video` extra, and no JAX."""

from causal_jax.data.errors import InputError

try:
    import av
    import cv2
except ImportError as error:
    raise InputError("video needs PyAV and OpenCV: pip install 'causal_jax[video]'") from error

from causal_jax.video.drawing import draw_edges, write_preview
from causal_jax.video.footage import Footage
from causal_jax.video.table import Tracked, track, write_tracks

del av, cv2
__all__ = ["Footage", "Tracked", "draw_edges", "track", "write_preview", "write_tracks"]
