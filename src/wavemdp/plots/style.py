"""What all figures share: axes, colours, users' text and saving."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavemdp.core.support.errors import DataError, instance
from wavemdp.core.support.files import PathLike, as_path, atomic

# Okabe and Ito's colours, which colour-blind readers can tell apart, then two more.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"),
    *("#56B4E9", "#000000", "#999999", "#882255", "#999933"),
)
# Matplotlib's default, Type 3 fonts, fails the PDF checks of IEEE and ACM. Type 42 is TrueType.
_truetype = partial(rc_context, {"pdf.fonttype": 42, "ps.fonttype": 42})


class Picture(Figure):
    """A figure that notebooks show without pyplot, so that its global state is left alone."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _truetype():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def new_figure(width: float = 6.0, height: float = 4.0) -> Figure:
    """An empty figure, sized in inches."""
    return Picture(figsize=(width, height), layout="constrained")


def styled(ax: Axes) -> Axes:
    """Give new axes the library's look."""
    ax.set_prop_cycle(color=COLOURS)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panel_grid(count: int, height: float, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, by default in one row. Each row is `height` inches tall."""
    columns = columns or count
    rows = -(-count // columns)
    figure = new_figure(max(4.2 * columns, 6.5), height * rows)
    return figure, [styled(figure.add_subplot(rows, columns, n + 1)) for n in range(count)]


def axes(ax: Axes | None) -> tuple[Figure, Axes]:
    """The caller's axes and their figure, or new ones."""
    instance("ax", ax, Axes | None, "Matplotlib axes")
    ax = styled(new_figure().add_subplot()) if ax is None else ax
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def sample_axis(ax: Axes, counts: Sequence[int], label: str) -> None:
    """A logarithmic x axis with a tick at each count; the default labels would overlap."""
    ax.set(xscale="log", xlabel=label)
    ax.set_xticks(counts, [f"{count:,}" for count in counts], rotation=30 * (len(counts) > 6))
    ax.set_xticks([], minor=True)


def plain(text: object) -> str:
    """Users' text as a label: never read as mathematics, and never hidden from a legend."""
    text = str(text).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def save(figure: Figure, path: PathLike) -> None:
    """Write a figure to `path`, in the format that the suffix names, such as .png, .pdf or .svg.

    A failure leaves an existing file as it was.

    >>> import tempfile, wavemdp as wm
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     wm.plots.save(wm.plots.error_curve({100: 0.9, 1000: 0.4}, "td"), f"{folder}/error.svg")
    """
    instance("figure", figure, Figure, "a Matplotlib figure")
    if as_path(path).suffix.lower()[1:] not in figure.canvas.get_supported_filetypes():
        raise DataError(f"Cannot draw to {path}: use .png, .pdf or .svg.")
    with atomic(path) as scratch, _truetype():
        figure.savefig(scratch, dpi=200)
