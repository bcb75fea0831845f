"""Solve and learn the huge MDPs of wireless networks from their small sub-chains."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without NumPy or Numba.
_EXPORTS = {
    "api": ["estimate", "estimation_curve", "learn", "learning_curve", "load"],
    "core.language.distributions": ["bernoulli", "poisson"],
    "core.support.errors": ["ConvergenceError", "DataError", "ModelError"],
    "core.log": ["Log"],
    "core.language.model": ["Model", "product", "total"],
    "core.policies.policy": ["Policy"],
    "core.results": ["Learned", "Score", "Solution"],
    "core.structure": ["Structure"],
    "estimation.accuracy": ["estimation_error"],
    "estimation.approximation": ["approximate"],
    "estimation.online": ["OnlineEstimator"],
    "experiments.comparison": ["compare"],
    "experiments.papers.reproduction": ["reproduce"],
    "experiments.summaries": ["summarise"],
    "experiments.sweeps": ["sweep"],
    "gym.environment": ["to_gymnasium"],
    "gym.tabular": ["from_gymnasium"],
    "models.matrices": ["from_matrices", "to_matrices"],
    "named": ["open_model"],
    "sampling.simulator": ["simulate"],
    "solvers.exact": ["evaluate", "score", "solve"],
    "solvers.budgets.frontier": ["Frontier", "frontier"],
    "traces.chain": ["fit_chain"],
    "traces.describe": ["describe_trace"],
    "exporting.formats": ["export"],
    "traces.fitted": ["FittedChain"],
    "traces.logs": ["read_log"],
    "traces.replay": ["replay"],
}
_PACKAGES = ["graphs", "models", "plots"]
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"wavemdp.{name}")
    if name not in _HOMES:
        raise AttributeError(
            import_module("wavemdp.core.support.errors").unknown("name", name, __all__)
        )
    globals()[name] = value = getattr(import_module(f"wavemdp.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
