"""A sweep's folder: the settings that made it, and one file for each run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.files import PathLike, as_path, atomic, make_folder
from wavemdp.experiments.fingerprints import fingerprint
from wavemdp.summaries import Row

_SETTINGS = "settings.json"


class Hashes(NamedTuple):
    """The fingerprints of what a run's rows depend on, beside the sweep's settings."""

    model: str
    method: str
    policy: str  # the one whose cost-to-go is estimated


_CHANGED = Hashes("the model", "a policy or learner of your own", "the policy")


class Folder:
    """A new folder, or one made with the same settings. Any other is refused."""

    def __init__(self, path: PathLike, settings: Mapping[str, object]) -> None:
        self.path = as_path(path)
        self._settings = {name: json.loads(as_text(each)) for name, each in settings.items()}
        self._aliases: dict[str, str] = {}  # a learner's later fingerprints, to its first
        self._begun = (self.path / _SETTINGS).exists()
        if self._begun:
            self._check()
        elif self.path.is_file() or any(self.path.glob("[!.]*")):
            raise DataError(f"{path} exists, and is not a sweep's folder. Choose a new one.")
        make_folder(self.path)

    def finished(self, name: str, hashes: Hashes) -> list[Row] | None:
        """The rows of a run, unless it is missing, damaged or failed. Stale ones are refused."""
        try:
            saved = json.loads(self._place(name).read_bytes())
            rows, before = saved["rows"], Hashes(**saved["hashes"])
            where = f"in the run of {saved['method']!r} at {saved['parameters']}"
            if "error" in rows[-1]:
                return None
        except (OSError, ValueError, LookupError, TypeError):
            return None
        for what, was, now in zip(_CHANGED, before, hashes, strict=True):
            if self._original(was) != self._original(now):
                raise self._refusal(f"{what} has changed, {where}")
        return rows

    def save(
        self, name: str, identity: Mapping[str, object], hashes: Hashes, rows: list[Row]
    ) -> None:
        if not self._begun:
            self._save_settings()
        make_folder(self._place(name).parent)
        _write(self._place(name), {**identity, "hashes": hashes._asdict(), "rows": rows})

    @contextmanager
    def watching(self, learners: Sequence[object]) -> Iterator[None]:
        """Let learners change their own variables while they run, as by filling a cache.

        That changes their fingerprints. The new ones are recorded as aliases of the old, so that
        resuming does not take the change for an edit.
        """
        originals = [self._original(fingerprint(each)) for each in learners]
        try:
            yield
        finally:
            for original, now in zip(originals, map(fingerprint, learners), strict=True):
                if self._begun and self._original(now) != original:
                    self._aliases[now] = original
                    self._save_settings()

    def _original(self, hashed: str) -> str:
        return self._aliases.get(hashed, hashed)

    def _save_settings(self) -> None:
        _write(self.path / _SETTINGS, self._settings | {"aliases": self._aliases})
        self._begun = True

    def _place(self, name: str) -> Path:
        return self.path / "runs" / f"{name}.json"

    def _check(self) -> None:
        try:
            saved = dict(json.loads((self.path / _SETTINGS).read_bytes()))
            self._aliases = dict(saved.get("aliases", {}))
        except (OSError, ValueError, TypeError) as error:
            raise DataError(f"Cannot read {self.path / _SETTINGS}: {error}") from None
        for name, value in self._settings.items():
            if (was := as_text(saved.get(name))) != (now := as_text(value)):
                raise self._refusal(f"{name} was {was:.200}, and is now {now:.200}")

    def _refusal(self, change: str) -> DataError:
        return DataError(
            f"{self.path} holds a sweep with other settings: {change}. "
            "Restore them to resume, or choose a new folder."
        )


def as_text(value: object) -> str:
    """JSON that is the same for equal values on any machine."""
    return json.dumps(value, sort_keys=True, default=_plain)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else fingerprint(value)


def _write(path: Path, value: object) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, default=_plain, indent=1), encoding="utf-8")
