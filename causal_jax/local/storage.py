"""Models on disk."""

from pathlib import Path

from causal_jax.data.errors import require
from causal_jax.data.outputs import PathLike
from causal_jax.data.records import read_record, write_record
from causal_jax.local.model import Model
from causal_jax.local.parts import Parts
from causal_jax.local.variants import choose_parts

FORMAT_VERSION = 2  # Format 1 lacks the settings of variants, whose defaults fit it.
FILE_NAME = "model.npz"


def save_model(model: Model, folder: PathLike, *, overwrite: bool = False) -> None:
    """Writes `folder/model.npz`."""
    # Parts are code, which is never stored. An empty record stands for those of the config.
    stored = model.replace(parts={} if model.parts == choose_parts(model.config) else None)
    write_record(Path(folder) / FILE_NAME, stored, FORMAT_VERSION, overwrite)


def load_model(folder: PathLike, *, parts: Parts | None = None) -> Model:
    """Reads a model's folder, or the file in it. Your own `parts` must be given again."""
    path = Path(folder) if Path(folder).is_file() else Path(folder) / FILE_NAME
    model = read_record(path, Model, FORMAT_VERSION)
    require(parts or model.parts, f"{path} was trained with other parts; pass them to load it")
    return model.replace(parts=parts or choose_parts(model.config))
