"""The one interface of estimators. `wavemdp.estimate` and `OnlineEstimator` both drive it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wavemdp.core.arrays import StateArray
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import ModelError
from wavemdp.estimation.statistics import EmpiricalChain, Transitions
from wavemdp.graphs.basis import Basis


@dataclass(frozen=True)
class Problem:
    """What an estimator is asked to estimate, and what it may know beforehand."""

    method: str
    structure: Structure
    discount: float
    seed: int = 0
    forgetting: float = 1.0  # the factor by which each transition weighs earlier ones down
    policy: Policy | None = None  # None: whatever chose the actions
    log: Log | None = None  # shows which transitions are possible, if the structure does not
    source: Source | None = None  # None online, where the stream has no end
    budgets: Sequence[int] = ()

    def result(self, samples: int, values: StateArray, **details: object) -> Learned:
        return Learned(
            method=self.method,
            samples=samples,
            discount=self.discount,
            values=values,
            details=details,
        )

    def sparse_result(
        self, samples: int, basis: Basis, coefficients: np.ndarray, **details: object
    ) -> Learned:
        """The result whose values are a sum of atoms. `coefficients` has shape (atoms,)."""
        values = basis.combine(self.structure.states, coefficients)
        support = np.flatnonzero(coefficients)
        details |= {"sparsity": len(support), "support": support, "coefficients": coefficients}
        return self.result(samples, values, **details)


class Estimator(ABC):
    """Takes transitions in batches. How they are cut into batches does not change the result.

    The keyword-only arguments of a subclass's constructor are the method's options.
    """

    model_based: ClassVar[bool] = False  # it can use any action's rows, under any criterion
    uses_basis: ClassVar[bool] = False

    def __init__(self, problem: Problem) -> None:
        if problem.discount == 1 and not self.model_based:
            raise ModelError("This estimate needs a discount below 1.")
        self.problem = problem

    @abstractmethod
    def __len__(self) -> int:
        """The number of stored entries, which each `add` passes over."""

    @abstractmethod
    def add(self, log: Log) -> None:
        """Take the next transitions, of which there is at least one."""

    @abstractmethod
    def result(self, samples: int) -> Learned:
        """The estimate so far, for which `samples` transitions were drawn."""


class ChainEstimator(Estimator):
    """An estimator that stores only the empirical chain."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.chain = EmpiricalChain(problem.structure.states.sizes, problem.forgetting)

    def __len__(self) -> int:
        return len(self.chain.states) + self.chain.moves.nnz

    def add(self, log: Log) -> None:
        self.chain.add(Transitions.of(log))
