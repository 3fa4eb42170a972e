"""Draws the README's picture, from the folder that the walk-through for tracks writes."""

import io
from pathlib import Path

import pandas as pd
from absl import app, flags
from PIL import Image

import causal_jax as cj
from causal_jax.plots.figure import Figure
from causal_jax.plots.rule import list_panels

_RUN = flags.DEFINE_string("run", "runs/fish", "Folder that discover wrote.")
_OUT = flags.DEFINE_string("out", "docs/fish.png", "The picture.")
_TABLES = ("network.csv", "network_types.csv", "leaders.csv", "rule.csv")
_HEIGHT = 400  # Pixels.


def render(figure: Figure, height: int) -> Image.Image:
    picture = io.BytesIO()
    figure.savefig(picture, dpi=height / figure.get_figheight(), bbox_inches="tight")
    return Image.open(picture)


def main(_: list[str]) -> None:
    network = cj.Network(*(pd.read_csv(Path(_RUN.value, name)) for name in _TABLES))
    turning = next(x for x in list_panels(network) if x.view == "bearing" and "left" in x.title)
    leaders = cj.plots.plot_leaders(network)
    leaders.set_size_inches(3, 3.4)
    figures = cj.plots.plot_network(network), leaders, turning.figure()
    pictures = [render(figure, _HEIGHT) for figure in figures]
    whole = Image.new("RGB", (sum(x.width + 20 for x in pictures), _HEIGHT + 20), "white")
    left = 0
    for picture in pictures:
        whole.paste(picture, (left, (whole.height - picture.height) // 2))
        left += picture.width + 20
    whole.quantize(128).save(_OUT.value, optimize=True)


if __name__ == "__main__":
    app.run(main)
