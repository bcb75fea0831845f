"""Writing a file so that a failure never damages what was there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wavemdp.core.errors import DataError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix; it replaces `path` once the block succeeds."""
    target = Path(path)
    scratch = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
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
