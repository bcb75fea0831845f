"""The saved-file format: a zip of one JSON description and plain arrays, never a pickle."""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.files import PathLike, as_path, atomic, check_saved_name

VERSION = 2
_HEADER, _CHECKSUMS = "wavemdp.json", "checksums.json"
# The module that defines each tag's class. Loading imports these and no others.
MODULES = {
    "agent": "agent",
    "dense": "core.arrays",
    "draws": "core.factors.tables",
    "table": "core.factors.tables",
    "tensor": "core.factors.tensor",
    "limit": "core.language.declarations",
    "addition": "core.language.declarations",
    "declarations": "core.language.declarations",
    "constraint": "core.language.limits",
    "action space": "core.language.limits",
    "model": "core.language.model",
    "space": "core.language.space",
    "total": "core.language.totals",
    "log": "core.log",
    "lookahead": "core.lookahead",
    "exact q": "core.lookahead",
    "exact values": "core.lookahead",
    "greedy actions": "core.lookahead",
    "memory": "core.policies.finite",
    "finite controller": "core.policies.finite",
    "local policy": "core.policies.local",
    "policy": "core.policies.policy",
    "rule choices": "core.policies.policy",
    "score policy": "core.policies.scores",
    "total choice": "core.policies.scores",
    "solution": "core.results",
    "learned": "core.results",
    "product sum": "graphs.basis",
    "lookup": "graphs.lookup",
    "interface": "gym.interface",
    "translator": "gym.interface",
    "aggregated": "learning.cells",
    "read off q": "learning.cells",
    "simulated values": "learning.parts.values",
    "plan": "planning.result",
    "simulated": "sampling.monte_carlo",
    "average": "solvers.criteria.average",
    "discounted": "solvers.criteria.discounted",
    "episodes": "solvers.criteria.episodes",
    "horizon": "solvers.criteria.horizon",
    "timed": "solvers.criteria.timed",
    "held-out check": "traces.chains.evidence",
    "origin": "traces.chains.fitted",
    "measured table": "traces.chains.fitted",
    "fitted chain": "traces.chains.fitted",
    "hidden check": "traces.chains.hidden",
    "fitted hidden chain": "traces.chains.hidden",
    "levels": "traces.levels",
}
_classes: dict[str, type] = {}
_file_names: dict[str, Mapping[str, str]] = {}  # by tag: the fields that files call otherwise
_Class = TypeVar("_Class", bound=type)


def saved(tag: str, **file_names: str) -> Callable[[_Class], _Class]:
    """Let a dataclass be saved. The tag, which `MODULES` lists, and the field names are the format.

    `file_names` gives the name in the file of each field that the code calls otherwise. A class
    may define `to_file()` and the class method `from_file(**fields)` to store other fields than
    its own, and `verify()`, which is called on loading and raises if the fields do not fit.
    """

    def register(cls: _Class) -> _Class:
        _classes[tag], _file_names[tag] = cls, file_names
        return cls

    return register


def write(thing: object, path: PathLike) -> None:
    """Save a stored dataclass and all that it holds."""
    check_saved_name(path)
    objects, arrays = _encode(thing)
    with (
        atomic(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        header = json.dumps({"version": VERSION, "objects": objects}, separators=(",", ":"))
        archive.writestr(_HEADER, header, compresslevel=6)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        archive.writestr(_CHECKSUMS, json.dumps(_checksums(archive)))


def read(path: PathLike) -> Any:
    """Load what `write` saved, in this format version or an earlier one."""
    path = as_path(path)
    try:
        file = path.open("rb")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            header = json.loads(archive.read(_HEADER))
            if (version := header["version"]) <= VERSION:
                sealed = version != 1 or _CHECKSUMS in archive.namelist()
                if sealed and json.loads(archive.read(_CHECKSUMS)) != _checksums(archive):
                    raise ValueError("it was changed after it was saved")
                return _decode(header["objects"], archive)
    except ImportError:
        raise
    except Exception as error:  # damage can make any reader or constructor fail in any way
        raise DataError(f"{path} was not saved by wavemdp, or is damaged: {error}") from error
    raise DataError(
        f"{path} has format version {version}, and this wavemdp reads up to version {VERSION}. "
        "Upgrade wavemdp."
    )


def _checksums(archive: zipfile.ZipFile) -> dict[str, int]:
    """Each member's CRC-32. An archiver that replaces a member renews it, but not our record."""
    return {each.filename: each.CRC for each in archive.infolist() if each.filename != _CHECKSUMS}


def _encode(thing: object) -> tuple[list[object], list[np.ndarray]]:
    """The descriptions of all objects, each after those that it holds, and the arrays."""
    tags = {cls: tag for tag, cls in _classes.items()}
    arrays: list[np.ndarray] = []
    objects: list[object] = []
    written: dict[int, tuple[object, object]] = {}  # shared things are saved once, and kept alive

    def encode(value: object) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if type(value) is tuple:
            return {"tuple": [encode(each) for each in value]}
        if isinstance(value, list):
            return [encode(each) for each in value]
        if isinstance(value, Mapping):
            return {"dict": [[encode(key), encode(each)] for key, each in value.items()]}
        if id(value) not in written:
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                arrays.append(value)
                written[id(value)] = value, {"array": len(arrays) - 1}
            elif cls := next(filter(tags.__contains__, type(value).__mro__), None):
                in_file, fields = _file_names[tags[cls]], _fields(cls, value).items()
                objects.append([tags[cls], {in_file.get(k, k): encode(v) for k, v in fields}])
                written[id(value)] = value, {"object": len(objects) - 1}
            else:
                raise DataError(
                    f"Cannot save {value!r}: values must be numbers, text or tuples of them."
                )
        return written[id(value)][1]

    encode(thing)
    return objects, arrays


def _fields(cls: type, value: object) -> Mapping[str, object]:
    if hasattr(cls, "to_file"):
        return dict(cls.to_file(value))
    return {each.name: getattr(value, each.name) for each in dataclasses.fields(cls) if each.init}


def _decode(described: list[tuple[str, dict[str, object]]], archive: zipfile.ZipFile) -> object:
    objects: list[object] = []

    @cache
    def array(number: int) -> np.ndarray:
        with archive.open(f"{number}.npy") as member:
            found = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # the checksum is tested on reaching the end
                raise ValueError(f"array {number} is longer than its shape")
        return found

    kinds: dict[str, Callable[[Any], object]] = {
        "range": lambda body: range(*body),
        "tuple": lambda body: tuple(map(decode, body)),
        "dict": lambda body: {decode(key): decode(each) for key, each in body},
        "array": array,
        "object": objects.__getitem__,
    }

    def decode(value: object) -> object:
        if isinstance(value, dict):
            ((kind, body),) = value.items()
            return kinds[kind](body)
        return [decode(each) for each in value] if isinstance(value, list) else value

    for tag, fields in described:
        if tag not in _classes:
            import_module(f"wavemdp.{MODULES[tag]}")
        cls, in_code = _classes[tag], {was: name for name, was in _file_names[tag].items()}
        given = {in_code.get(name, name): decode(value) for name, value in fields.items()}
        objects.append(getattr(cls, "from_file", cls)(**given))
        if hasattr(cls, "verify"):
            cls.verify(objects[-1])
    return objects[-1]
