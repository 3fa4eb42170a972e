"""A Matplotlib figure that needs no pyplot, and still shows itself in a notebook."""

import io

import matplotlib.figure


class Figure(matplotlib.figure.Figure):
    def to_png(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=100)
        return picture.getvalue()

    _repr_png_ = to_png
