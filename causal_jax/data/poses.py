"""The `movement` package's datasets, and the DeepLabCut and SLEAP files that it reads."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from causal_jax.data import frames
from causal_jax.data.columns import Columns
from causal_jax.data.errors import InputError, require
from causal_jax.data.sheets import Sheet

if TYPE_CHECKING:
    import xarray as xr


def read_poses(path: Path, columns: Columns) -> Sheet:
    """Reads DeepLabCut's `.csv`, or SLEAP's `.slp` or `.h5`."""
    try:
        import h5py
        from movement.io import load_poses
    except ImportError:
        raise InputError(
            "DeepLabCut and SLEAP files need the movement package: pip install 'causal_jax[poses]'"
        ) from None

    is_sleap = path.suffix.lower() != ".csv"
    try:
        if path.suffix.lower() == ".h5":
            with h5py.File(path) as file:
                # pandas keeps the column names of DeepLabCut's .h5 as pickles, which can run code.
                require(
                    "tracks" in file,
                    "this is not a SLEAP analysis file. DeepLabCut's .h5 holds pickles, which are "
                    "never loaded; use its .csv (save_as_csv=True)",
                )
        dataset = (load_poses.from_sleap_file if is_sleap else load_poses.from_dlc_file)(path)
    except InputError:
        raise
    except (ValueError, KeyError, IndexError, TypeError, OSError) as error:
        raise InputError(f"the movement package cannot read it: {error}") from error
    return from_dataset(dataset, columns)


def from_dataset(dataset: "xr.Dataset", columns: Columns) -> Sheet:
    """A row per individual per time. Its position is the mean of the keypoints it never loses."""
    position = getattr(dataset, "position", dataset)
    position = position.rename({dim: str(dim).removesuffix("s") for dim in position.dims})
    require(
        {"time", "space"} <= {*position.dims} <= {"time", "space", "individual", "keypoint"},
        "the dataset needs a position over time, space, individuals and perhaps keypoints, not "
        f"over {list(position.dims)}",
    )
    for dim in {"individual", "keypoint"} - {*position.dims}:
        position = position.drop_vars(dim, errors="ignore").expand_dims(dim)
    position = position.transpose("time", "individual", "keypoint", "space")
    points, parts = position.to_numpy(), position["keypoint"].to_numpy().astype(str)

    seen = ~np.isnan(points).any(-1)
    if columns.keypoint:
        used = parts == columns.keypoint
        require(used.any(), f"there is no keypoint {columns.keypoint!r} among {parts.tolist()}")
    else:
        # A mean of whichever keypoints are seen would jump each time that one is lost.
        counts = seen.sum((0, 1))
        used = counts == seen.any(-1).sum()
        used[counts.argmax()] = True
    centres = points[:, :, used].mean(2, dtype=float)
    times, individuals = position["time"].to_numpy(), position["individual"].to_numpy().astype(str)
    table = {
        "frame" if times.dtype.kind in "iu" else "time": np.repeat(times, len(individuals)),
        "individual": np.tile(individuals, len(times)),
        **{str(axis): centres[..., i].ravel() for i, axis in enumerate(position["space"].values)},
    }
    sheet = frames.from_arrays(table, columns)
    why = f"the position is the mean of {', '.join(parts[used])}"
    sheet.set_aside = {f"keypoint {part}": why for part in parts[~used]}
    return sheet
