"""A trial packed for another process, so that it runs there as it would here."""

import pickle
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import cloudpickle

from wavemdp.core.support.errors import ModelError
from wavemdp.experiments.contenders import Exact
from wavemdp.experiments.fingerprints import is_installed, library_version
from wavemdp.experiments.trials import Trial, failure
from wavemdp.summaries import Row


class Parcel(NamedTuple):
    """A trial whose contender and environment are pickled apart, so each run gets its own copy."""

    trial: Trial
    pickled: bytes
    version: str

    def run(self) -> list[Row]:
        if (own := library_version()) != self.version:
            return [{"error": f"The worker has wavemdp {own}, and this process {self.version}."}]
        try:
            contender, env = pickle.loads(self.pickled)
        except Exception as error:
            return [failure(error)]
        return replace(self.trial, contender=contender, env=env).run()


def parcels(trials: Sequence[Trial]) -> list[Parcel]:
    """Pack trials. What comes from the user's own files is sent whole, and not by its name.

    A worker that imported those files might hold an older version, or lack a change made since.
    """
    distinct = {(id(each.contender), id(each.env)): (each.contender, each.env) for each in trials}
    pickled = {}
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            single = "." not in name and "__path__" not in getattr(module, "__dict__", ["__path__"])
            if single and module.__name__ == name and not is_installed(name):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        for key, pair in distinct.items():
            with suppress(TypeError, pickle.PicklingError):  # such as a module that holds a lock
                pickled[key] = cloudpickle.dumps(pair)
    try:
        for key in distinct.keys() - pickled.keys():
            pickled[key] = cloudpickle.dumps(distinct[key])
    except (TypeError, pickle.PicklingError) as error:
        raise ModelError(f"A run cannot be sent to a worker: {error}. Use jobs=1.") from None
    blank = Exact("", "", {})
    return [
        Parcel(
            replace(each, contender=blank, env=None),
            pickled[id(each.contender), id(each.env)],
            library_version(),
        )
        for each in trials
    ]
