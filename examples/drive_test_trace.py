"""Write a synthetic drive-test log: `python drive_test_trace.py [FILE]`.

It has the flaws of a real one: a title, missing reports, a modem's placeholder and a pause.
"""

import sys

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def trace(rows: int = 6000, seed: int = 0) -> pd.DataFrame:
    """One CQI report a second, under slow shadowing and faster fading."""
    rng = np.random.default_rng(seed)

    def drift(memory: float) -> np.ndarray:
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=rows))

    snr = 11 + 5 * drift(0.9) + 2 * drift(0.3)
    cqi = np.clip(np.round(snr / 1.9 + 3.5), 1, 15).astype(int).astype(object)
    cqi[rng.random(rows) < 0.02] = "-"
    cqi[rng.random(rows) < 0.002] = 2147483647
    seconds = np.arange(rows) + 600 * (np.arange(rows) >= rows // 3)
    times = pd.Timestamp("2024-03-15 09:00") + pd.to_timedelta(seconds, "s")
    return pd.DataFrame({"Time": times, "SNR": snr.round(1), "CQI": cqi})


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "trace.csv"
    with open(path, "x", newline="") as file:
        file.write("Synthetic drive test\n")
        trace().to_csv(file, index=False)
