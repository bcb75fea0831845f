import numpy as np
import pytest

import wavemdp as wm
from wavemdp.core.support import storage
from wavemdp.traces.levels import Levels


@pytest.mark.parametrize(
    ("values", "cuts"),
    [((), None), ((1, 1), None), ((0, 1), ()), ((0, 1, 2), (2.0, 1.0)), ((0, 1), (np.nan,))],
)
def test_inconsistent_levels_are_not_loaded(values, cuts, tmp_path):
    storage.write(Levels(values, cuts), tmp_path / "levels.wmdp")
    with pytest.raises(wm.DataError, match="do not match"):
        storage.read(tmp_path / "levels.wmdp")
