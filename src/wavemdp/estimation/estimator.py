"""What the incremental estimators share. `wavemdp.estimate` and the online estimator drive them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.arrays import StateArray
from wavemdp.core.language.model import Model
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import ModelError
from wavemdp.estimation.counts import Counts, Steps
from wavemdp.graphs.basis import Basis
from wavemdp.graphs.selection import basis_for


class Reading(NamedTuple):
    """The fields of a result that an estimator supplies."""

    values: StateArray
    details: dict[str, Any]
    model: Model | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Setting:
    """What every estimator is told. `log` shows the graph when the structure does not."""

    structure: Structure
    discount: float
    seed: int = 0
    forgetting: float = 1.0
    log: Log | None = None

    def __post_init__(self) -> None:
        if self.discount == 1:
            raise ModelError("This estimate needs a discount below 1.")

    @property
    def space(self) -> Space:
        return self.structure.states

    def basis(self, kind: Any, atoms: int | None) -> Basis:
        return basis_for(self.structure, self.log, kind, atoms)


class Estimator(ABC):
    """Takes transitions in batches. How they are cut into batches does not change a reading.

    It is built from a `Setting`; its keyword arguments are the method's options.
    """

    @abstractmethod
    def __len__(self) -> int:
        """The size of what is kept, which `add` takes time to pass over."""

    @abstractmethod
    def add(self, steps: Steps) -> None: ...

    @abstractmethod
    def read(self) -> Reading: ...


class Counting(Estimator):
    """An estimator that keeps the counts of equations 7-8."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.counts = Counts(setting.space.sizes, setting.forgetting)

    def __len__(self) -> int:
        return len(self.counts.states) + self.counts.moves.nnz

    @property
    def visited(self) -> int:
        return int(np.count_nonzero(self.counts.visits))

    def add(self, steps: Steps) -> None:
        self.counts.add(steps)


def expansion(space: Space, basis: Basis, coefficients: np.ndarray, **more: Any) -> Reading:
    """A sum of atoms, with the details that every sparse result has."""
    support = np.flatnonzero(coefficients)
    details = {"sparsity": len(support), "support": support, "coefficients": coefficients}
    return Reading(basis.combine(space, coefficients), more | details)
