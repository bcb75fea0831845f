"""Old name."""

from wavemdp.fitting.dataset import Dataset

Rows = Dataset
