"""The built-in learners and estimators by name, and the check of their options.

Each is imported only when it is chosen, so that `wavemdp --help` can list them at no cost.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from wavemdp.core.support.errors import ModelError, choose, unknown

# Generators: see `api.Method`.
LEARNERS = {
    "auto": "learning.model_based.auto:learn_structured",
    "link": "learning.link.ensemble:link_learning",
    "neql": "learning.link.ensemble:neql",
    "q": "learning.baselines.q_learning:q_learning",
    "double-q": "learning.baselines.q_learning:double_q",
    "weighted-double-q": "learning.baselines.q_learning:weighted_double_q",
    "distributed-q": "learning.baselines.distributed:distributed_q",
    "dqn": "learning.baselines.dqn:dqn",
    "myopic": "learning.baselines.myopic:myopic",
}
# Subclasses of `estimation.estimator.Estimator`.
ESTIMATORS = {
    "auto": "estimation.auto:ModelBased",
    "lasso": "estimation.lasso:Lasso",
    "ls-cs": "estimation.ls_cs:LsCs",
    "plug-in": "estimation.plug_in:PlugIn",
    "td": "estimation.td:TemporalDifference",
}


def find(name: object, methods: Mapping[str, str]) -> Any:
    """Import one of `LEARNERS` or `ESTIMATORS`."""
    return pkgutil.resolve_name(f"wavemdp.{choose('method', name, methods)}")


def check_options(
    name: object, method: Callable[..., object], given: Iterable[str], also: Iterable[str] = ()
) -> None:
    """Refuse options that are neither keyword-only arguments of `method` nor in `also`."""
    parameters = inspect.signature(method).parameters.values()
    known = [*(each.name for each in parameters if each.kind is each.KEYWORD_ONLY), *also]
    for option in given:
        if option not in known:
            raise ModelError(f"Method {name!r}: {unknown('option', option, known)}")
