"""The saved-file format: a zip of one JSON description and plain arrays, never a pickle."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.files import PathLike, as_path, atomic, check_saved_name

VERSION = 1
_HEADER = "wavemdp.json"
_classes: dict[str, type] = {}
_file_names: dict[str, Mapping[str, str]] = {}  # by tag: the fields that files call otherwise
_Class = TypeVar("_Class", bound=type)


def saved(tag: str, **file_names: str) -> Callable[[_Class], _Class]:
    """Let a dataclass be saved. The tag and the field names are part of the file format.

    `file_names` gives the name in the file of each field that the code calls otherwise.
    If the class has a method `verify`, it is called on loading.
    """

    def register(cls: _Class) -> _Class:
        _classes[tag], _file_names[tag] = cls, file_names
        return cls

    return register


def write(thing: Any, path: PathLike) -> None:
    """Save a stored dataclass and all that it holds."""
    check_saved_name(path)
    tags = {cls: tag for tag, cls in _classes.items()}
    arrays: list[np.ndarray] = []
    objects: list[Any] = []
    written: dict[int, tuple[Any, Any]] = {}  # shared things are saved once, and kept alive

    def encode(value: Any) -> Any:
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
                names = [field.name for field in dataclasses.fields(cls) if field.init]
                in_file = _file_names[tags[cls]]
                fields = {in_file.get(name, name): encode(getattr(value, name)) for name in names}
                objects.append([tags[cls], fields])
                written[id(value)] = value, {"object": len(objects) - 1}
            else:
                raise DataError(
                    f"Cannot save {value!r}: values must be numbers, text or tuples of them."
                )
        return written[id(value)][1]

    encode(thing)
    with (
        atomic(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_HEADER, json.dumps({"version": VERSION, "objects": objects}))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: PathLike) -> Any:
    """Load what `write` saved. The modules of its classes must have been imported."""
    path = as_path(path)
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            if (version := header["version"]) <= VERSION:
                return _decode(header["objects"], archive)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError) as error:
        raise DataError(f"{path} was not saved by wavemdp, or is damaged: {error}") from error
    raise DataError(
        f"{path} has format version {version}, and this wavemdp reads up to version {VERSION}. "
        "Upgrade wavemdp."
    )


def _decode(described: list[Any], archive: zipfile.ZipFile) -> Any:
    objects: list[Any] = []

    def array(number: int) -> np.ndarray:
        with archive.open(f"{number}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    kinds: dict[str, Callable[[Any], Any]] = {
        "range": lambda body: range(*body),
        "tuple": lambda body: tuple(decode(body)),
        "dict": lambda body: dict(decode(body)),
        "array": array,
        "object": objects.__getitem__,
    }

    def decode(value: Any) -> Any:
        if isinstance(value, dict):
            ((kind, body),) = value.items()
            return kinds[kind](body)
        return [decode(each) for each in value] if isinstance(value, list) else value

    for tag, fields in described:  # each comes after all that it holds
        in_code = {in_file: name for name, in_file in _file_names[tag].items()}
        objects.append(_classes[tag](**{in_code.get(k, k): decode(v) for k, v in fields.items()}))
        if hasattr(type(objects[-1]), "verify"):
            objects[-1].verify()
    return objects[-1]
