"""Finding a model or an environment by name: a built-in, a file, or `gym:ID`."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from wavemdp.core.arguments import resolve_discount
from wavemdp.core.language.model import Model
from wavemdp.core.support.display import prints_to_stderr
from wavemdp.core.support.errors import DataError, ModelError, brief, instance, number, unknown
from wavemdp.core.support.files import PathLike, as_path
from wavemdp.models import BUILT_IN

if TYPE_CHECKING:
    from gymnasium import Env

GYM = "gym:"
ASSUMED_DISCOUNT = 0.99  # for environments and logs, which have none of their own
_neighbours: dict[str, tuple[Path, bytes]] = {}  # modules imported from beside a user's file


def open_model(name: PathLike, parameters: Mapping[str, object] | None = None) -> Model:
    """Return the model that a name stands for, as the command line does.

    `name` is a built-in model, a Python file that defines `model(...)`, a saved model or result,
    or `gym:ID`. `parameters` are the keyword arguments of the function that makes the model, and
    may include a `discount`.

    >>> open_model("arq", {"terminals": 1}).network.states.size
    41
    """
    found = open_simulator(name, parameters)
    if isinstance(found, Model):
        return found
    from wavemdp.gym.tabular import from_gymnasium

    asked = resolve_discount(
        {}, SimpleNamespace(**parameters or {}), found, default=ASSUMED_DISCOUNT
    )
    with found:  # which closes it
        model = from_gymnasium(found, discount=asked)
    model.title = Path(name).name
    return model


def open_simulator(name: PathLike, parameters: Mapping[str, object] | None = None) -> "Model | Env":
    """Like `open_model`, but an environment is returned as it is.

    A Python file gives what its `model(...)` or `env(...)` returns, or else its one class of
    environments.
    """
    name = name if isinstance(name, str) else str(as_path(name))
    given = dict(instance("parameters", parameters or {}, Mapping, "a dict"))
    if name.startswith(GYM):
        return _registered(name, given)
    if (key := name.lower().replace("_", "-")) in BUILT_IN:
        return _built(key, BUILT_IN[key], given)
    path = Path(name)
    if not path.is_file():
        if path.suffix or path.exists():
            raise ModelError(f"There is no file {name}.")
        raise ModelError(f"{unknown('model', name, BUILT_IN)} A file or gym:ID also serves.")
    if path.suffix.lower() != ".py":
        return _built(name, lambda: _saved(path), given)
    function = _maker(path)
    with _users_code(path):
        return _built(name, function, given)


def open_function(path: Path, name: str) -> Callable[..., object]:
    """A function from the user's Python file, which is run to find it."""
    if not callable(function := _defined(path).get(name)):
        raise ModelError(f"{path} must define a function `{name}(...)`.")
    return function


def _defined(path: Path) -> dict[str, Any]:
    with _users_code(path):
        return runpy.run_path(str(path))


def _maker(path: Path) -> Callable[..., object]:
    """What makes the model or the environment of a Python file."""
    defined = _defined(path)
    for name in "model", "env":
        if callable(defined.get(name)):
            return defined[name]
    if _is_env(type(defined.get("env"))):
        return lambda: defined["env"]
    classes = {x for x in defined.values() if _is_env(x) and x.__module__ == defined["__name__"]}
    own = [each for each in classes if not issubclass(each, sys.modules["gymnasium"].Wrapper)]
    if len(classes) != 1 or not own:
        raise ModelError(
            f"{path} must define a function `model(...)`, or a function `env(...)` that returns a "
            "gymnasium.Env."
        )
    return own[0]


def _is_env(cls: object) -> bool:
    """Whether this is a class of environments. Gymnasium is not imported just to find that out."""
    gymnasium = sys.modules.get("gymnasium")
    return gymnasium is not None and isinstance(cls, type) and issubclass(cls, gymnasium.Env)


def _registered(name: str, parameters: Mapping[str, Any]) -> "Env":
    """The environment named `gym:ID`; parameters other than `discount` go to its constructor."""
    import gymnasium

    given = {key: value for key, value in parameters.items() if key != "discount"}
    try:
        with prints_to_stderr():
            return gymnasium.make(name.removeprefix(GYM), **given)
    except (gymnasium.error.Error, ImportError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"Cannot make {name}: {error}") from None


def _built(name: str, function: Callable[..., Any], given: dict[str, object]) -> "Model | Env":
    known = inspect.signature(function).parameters
    discount = None
    if not any(each.kind is each.VAR_KEYWORD for each in known.values()):
        discount = None if "discount" in known else given.pop("discount", None)
        for parameter in given.keys() - known.keys():
            raise ModelError(unknown("parameter", parameter, [*known, "discount"]))
    found = function(**given)
    if not (isinstance(found, Model) or _is_env(type(found))):
        raise ModelError(f"{name} must give a Model or a gymnasium.Env, not {brief(found)}.")
    if isinstance(found, Model):
        if discount is not None:
            found.discount = number("discount", discount, 0, 1)
        words = (f"{key}={value}" for key, value in given.items())
        found.title = " ".join([found.title or Path(name).name, *words])
    return found


def _saved(path: Path) -> object:
    from wavemdp.api import load

    saved = load(path)
    return getattr(saved, "model", None) or saved  # a result holds its solved or fitted model


@contextmanager
def _users_code(path: Path) -> Iterator[None]:
    """Let the file import its neighbours, keep its prints off the results, and place errors."""
    folder = path.parent.resolve()
    # Python would keep a neighbour that has been edited, or a namesake from another folder.
    if any(_source(name, folder) != source for name, source in _neighbours.items()):
        while _neighbours:
            sys.modules.pop(_neighbours.popitem()[0], None)
    before, uncached = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # the cache misses an edit within the same second
    try:
        with prints_to_stderr():
            yield
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) == path
        ]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        kind = "" if isinstance(error, ModelError | DataError) else f"{type(error).__name__}: "
        raise ModelError(f"{where}: {kind}{error}") from error
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = uncached
        for name in set(sys.modules) - before:
            if not name.startswith("wavemdp.") and (source := _source(name, folder)):
                _neighbours[name] = source


def _source(module: str, folder: Path) -> tuple[Path, bytes] | None:
    """The file that a module would be imported from in `folder`, and its content."""
    stem = folder.joinpath(*module.split("."))
    files = stem / "__init__.py", stem.with_suffix(".py")
    return next(((file, file.read_bytes()) for file in files if file.is_file()), None)
