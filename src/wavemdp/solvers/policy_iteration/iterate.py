"""What policy iteration hands back."""

from typing import NamedTuple

import numpy as np

from wavemdp.solvers.chains.anchored import Anchored


class Iterate(NamedTuple):
    """Relative values of the stored states and a cost per slot, with v + rate close to T v.

    Under the average criterion these are the bias and the gain. With a discount, the cost-to-go
    is v + rate / (1 - discount), and holding the constant apart keeps rounding small.
    """

    values: np.ndarray
    rate: float
    choices: np.ndarray | None = None  # of the last policy, if its chain was factorised
    anchored: Anchored | None = None  # those factors
