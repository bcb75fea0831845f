"""Writing a file so that a failure never damages what was there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wavemdp.core.support.errors import DataError, instance

PathLike = str | os.PathLike[str]
_OTHER_FORMATS = ".csv", ".tsv", ".parquet", ".h", ".py"


def as_path(given: PathLike) -> Path:
    """Check that an argument names a file or a folder."""
    return Path(instance("The path", given, str | os.PathLike, "text or a Path"))


def check_saved_name(path: PathLike) -> None:
    """Refuse to save a wavemdp file under the name of a table or of source code."""
    if (suffix := as_path(path).suffix.lower()) in _OTHER_FORMATS:
        raise DataError(
            f"{path} would hold wavemdp's own format, which is no {suffix} file. Use a name such "
            "as result.wmdp; export writes a policy as a table or a C header."
        )


def make_folder(path: Path) -> None:
    """Make a folder and its parents, unless it exists."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix; it replaces `path` once the block succeeds."""
    target = as_path(path)
    scratch = target.parent / f".{os.urandom(16).hex()}{target.suffix}"
    try:
        scratch.touch()
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {target}: {error.strerror or error}.") from error
