"""A Matplotlib figure that needs no pyplot and still shows itself in a notebook, and its style."""

import io
import re
import warnings

import matplotlib.figure

from causal_jax.data.account import printable

TYPE_COLOURS = ("#9ecae1", "#a1d99b", "#bcbddc", "#fdd0a2", "#d9d9d9", "#c49c94")
BLUE, RED, GREY, INK, NO_DATA = "#2166ac", "#b2182b", "#767676", "#333333", "#d4d4d4"
WIDTH = 4.6  # Inches. It suits a column of a paper, and text stays legible on a phone.


class Figure(matplotlib.figure.Figure):
    def to_png(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=100)
        return picture.getvalue()

    def to_svg(self) -> str:
        """With its text as text, which a drawing program can edit."""
        picture = io.StringIO()
        style = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "causal_jax"})
        with style, warnings.catch_warnings():
            # The viewer's fonts draw the text, and they know more scripts than Matplotlib's.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            self.savefig(picture, format="svg", metadata={"Date": None})
        return picture.getvalue()

    _repr_png_ = to_png


def label(name: object, most: int = 16) -> str:
    """A user's name for Matplotlib: never a formula, and with its middle cut to fit `most`."""
    text = printable(str(name))
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    return text.replace("$", r"\$")


def type_label(name: object) -> str:
    """A type without a name has a number, which would pass for an object's."""
    return "type " * str(name).isdigit() + label(name, 12)


def natural_order(name: object) -> list[str]:
    """A key that sorts `fish 2` before `fish 10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


def say(sentence: str) -> Figure:
    """What stands in for a figure that has nothing to show."""
    figure = Figure(figsize=(WIDTH, 0.6))
    figure.text(0.5, 0.5, sentence, ha="center", va="center", size=9, color=INK)
    return figure
