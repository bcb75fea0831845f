# The public names. Type checkers read this file, and so does the lazy loader in __init__.py.

from . import graphs, models, plots
from .agent import Agent
from .api import estimate, estimation_curve, learn, learning_curve, load
from .core.language.distributions import bernoulli, poisson
from .core.language.model import Model, product, total
from .core.log import Log
from .core.policies.policy import Policy
from .core.policies.priorities import priority
from .core.results import Learned, Score, Solution
from .core.structure import Structure
from .core.support.errors import ConvergenceError, DataError, ModelError
from .estimation.accuracy import estimation_error
from .estimation.approximation import approximate
from .estimation.online import OnlineEstimator
from .experiments.comparison import compare
from .experiments.papers.reproduction import reproduce
from .experiments.sweeps import sweep
from .exporting.formats import export
from .gym.environment import to_gymnasium
from .gym.tabular import from_gymnasium
from .models.matrices import from_matrices, to_matrices
from .named import open_model
from .planning.indices.whittle import whittle
from .planning.planner import plan
from .planning.result import Plan
from .sampling.monte_carlo import Simulated, monte_carlo
from .sampling.simulator import simulate
from .solvers.budgets.frontier import Frontier, frontier
from .solvers.exact import evaluate, solve
from .solvers.scoring import score
from .summaries import summarise
from .traces.chains.fit import fit_chain
from .traces.chains.fitted import FittedChain
from .traces.chains.hidden import FittedHiddenChain
from .traces.describe import describe_trace
from .traces.logs.read import read_log
from .traces.replay import replay

__version__: str
__all__ = [
    "Agent",
    "ConvergenceError",
    "DataError",
    "FittedChain",
    "FittedHiddenChain",
    "Frontier",
    "Learned",
    "Log",
    "Model",
    "ModelError",
    "OnlineEstimator",
    "Plan",
    "Policy",
    "Score",
    "Simulated",
    "Solution",
    "Structure",
    "approximate",
    "bernoulli",
    "compare",
    "describe_trace",
    "estimate",
    "estimation_curve",
    "estimation_error",
    "evaluate",
    "export",
    "fit_chain",
    "from_gymnasium",
    "from_matrices",
    "frontier",
    "graphs",
    "learn",
    "learning_curve",
    "load",
    "models",
    "monte_carlo",
    "open_model",
    "plan",
    "plots",
    "poisson",
    "priority",
    "product",
    "read_log",
    "replay",
    "reproduce",
    "score",
    "simulate",
    "solve",
    "summarise",
    "sweep",
    "to_gymnasium",
    "to_matrices",
    "total",
    "whittle",
]
