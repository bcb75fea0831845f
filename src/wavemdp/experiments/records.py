"""A sweep's folder: the settings that made it, and one file for each run."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from functools import partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import joblib
import numpy as np

from wavemdp.core.policies.policy import Policy, RuleChoices
from wavemdp.core.support.errors import DataError
from wavemdp.core.support.files import PathLike, as_path, atomic
from wavemdp.experiments.trials import Row

_SETTINGS = "settings.json"
_CHANGED = {
    "model_file": "the model file has changed",
    "models": "the model has changed",
    "code": "a policy or learner of your own has changed",
}


class Folder:
    """A new folder, or one made with the same settings. Any other is refused."""

    def __init__(self, path: PathLike, settings: Mapping[str, Any]) -> None:
        self.path = as_path(path)
        self._settings = {name: json.loads(as_text(each)) for name, each in settings.items()}
        self._begun = (self.path / _SETTINGS).exists()
        if self._begun:
            self._check()
        elif self.path.is_file() or any(self.path.glob("[!.]*")):
            raise DataError(f"{path} exists, and is not a sweep's folder. Choose a new one.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot write {path}: {error.strerror}.") from None

    def finished(self, name: str) -> list[Row] | None:
        """The rows of a run, unless it is missing, damaged or failed."""
        try:
            rows = json.loads(self._place(name).read_bytes())["rows"]
            return None if "error" in rows[-1] else rows
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def save(self, name: str, identity: Mapping[str, Any], rows: list[Row]) -> None:
        if not self._begun:
            _write(self.path / _SETTINGS, self._settings)
            self._begun = True
        self._place(name).parent.mkdir(exist_ok=True)
        _write(self._place(name), {**identity, "rows": rows})

    def _place(self, name: str) -> Path:
        return self.path / "runs" / f"{name}.json"

    def _check(self) -> None:
        try:
            saved = dict(json.loads((self.path / _SETTINGS).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise DataError(f"Cannot read {self.path / _SETTINGS}: {error}") from None
        for name, value in self._settings.items():
            if saved.get(name) != value:
                was, now = as_text(saved.get(name)), as_text(value)
                change = _CHANGED.get(name, f"{name} was {was:.200}, and is now {now:.200}")
                raise DataError(
                    f"{self.path} holds a sweep with other settings: {change}. "
                    "Restore them to resume, or choose a new folder."
                )


def as_text(value: Any) -> str:
    """JSON that is the same for equal values on any machine."""
    return json.dumps(value, sort_keys=True, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else fingerprint(value)


def digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:20]


def fingerprint(value: Any) -> str:
    """A hash of what a model, a policy or a function is, wherever it was defined."""
    return joblib.hash(_essence(value, ()))


def _essence(value: Any, inside: tuple[Any, ...]) -> Any:
    if isinstance(value, partial):
        value = value.func, value.args, *sorted(value.keywords.items())
    if isinstance(value, tuple):
        return [_essence(each, inside) for each in value]
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _essence(value.co_consts, inside)
    if isinstance(policy := getattr(value, "policy", value), Policy):
        choices = policy.choices
        return choices.table if isinstance(choices, RuleChoices) else np.asarray(choices)
    if not isinstance(value, FunctionType):
        return value
    if value in inside:
        return value.__name__
    # A function is its code, with the constants and the neighbouring functions that it reads.
    found = inspect.getclosurevars(value)
    reads = [
        (name, each)
        for name, each in sorted({**found.globals, **found.nonlocals}.items())
        if isinstance(each, Number | str | tuple | np.ndarray)
        or (isinstance(each, FunctionType) and each.__module__ == value.__module__)
    ]
    defaults = value.__defaults__, *sorted((value.__kwdefaults__ or {}).items())
    return _essence((value.__code__, defaults, *reads), (*inside, value))


def _write(path: Path, value: Any) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, default=_plain, indent=1), encoding="utf-8")
