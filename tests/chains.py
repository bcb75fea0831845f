"""Chains with closed forms."""

import numpy as np
from scipy import sparse


def walk(up, down):
    up, down = np.append(up[:-1], 0), np.append(0, down[1:])
    return sparse.diags_array([down[1:], 1 - up - down, up[:-1]], offsets=[-1, 0, 1])
