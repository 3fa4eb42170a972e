"""What `discover` does for a video: track it first, and draw the edges over its frames."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from causal_jax.data import files
from causal_jax.data.columns import Columns
from causal_jax.data.errors import require
from causal_jax.data.trajectories import Trajectories

FILES = ("tracks.csv",)


class Clip:
    """A video, and a temporary table of its tracks that lasts until the `with` block ends."""

    def __init__(self, path: str, actions: str | None) -> None:
        from causal_jax import video  # Only now must its extra be installed.

        self._footage, self._actions = video.Footage(path), actions
        self._folder = tempfile.TemporaryDirectory()
        self._table = Path(self._folder.name, *FILES)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self._folder.cleanup()

    def read(self, columns: Columns) -> Trajectories:
        from causal_jax import video

        tracked = video.write_tracks(self._table, self._footage, self._actions, progress=True)
        print(*tracked.describe(), sep="\n")
        data = files.load(self._table, columns)
        require(
            {"x", "y"} <= {*(data.feature_names or ())},
            "edges are drawn over a video at x and y, so both must be features; to learn from "
            "other columns, run causal-jax track and give its table as --data",
        )
        data.source.name = f"the tracks of {self._footage.name}"
        return data

    def write(
        self, folder: Path, data: Trajectories, edges: np.ndarray, episode: int, steps: range
    ) -> None:
        """Writes the tracks and `episode.gif`."""
        from causal_jax import video

        shutil.copyfile(self._table, folder.joinpath(*FILES))
        gif = folder / "episode.gif"
        video.draw_edges(gif, self._footage, data, edges, episode=episode, steps=steps)


def open_clip(data: str | None, actions: str | None) -> Clip | None:
    """None unless `data` is a video."""
    if data is not None and files.is_video(data):
        return Clip(data, actions)
    require(actions is None, "--actions goes with a video; other data holds its own actions")
    return None
