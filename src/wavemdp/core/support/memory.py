"""Refusing work that cannot fit in memory, before any of it is allocated."""

from wavemdp.core.support.errors import ModelError

_ALWAYS_FITS = 1 << 26


def readable(size: float) -> str:
    """A number of bytes for people.

    >>> readable(33e9)
    '33 GB'
    """
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def available() -> int:
    """The bytes that can be allocated now."""
    import psutil

    return int(psutil.virtual_memory().available)


def require(size: float, what: str, remedy: str = "") -> None:
    """Raise unless `size` bytes are available for `what`."""
    if size > _ALWAYS_FITS and size > (free := available()):
        raise ModelError(
            f"{what} needs about {readable(size)} of memory, "
            f"and {readable(free)} is available. {remedy}".strip()
        )
