"""A figure that a notebook shows without pyplot. It stands apart, to be imported late."""

import io

from matplotlib.figure import Figure


class Shown(Figure):
    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=90)
        return image.getvalue()
