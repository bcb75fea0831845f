"""Graphs of a state space: co-link chains, diffusion wavelets, and their analysis."""

from wavemdp.graphs.analysis import (
    Coherence,
    coherence,
    isometry_constant,
    natural_walk,
    sample_bound,
    support_changes,
    support_thresholds,
)
from wavemdp.graphs.basis import GraphBasis, ProductBasis
from wavemdp.graphs.selection import sub_chains, wavelet_basis
from wavemdp.graphs.wavelets import DiffusionWavelets

__all__ = [
    "Coherence",
    "DiffusionWavelets",
    "GraphBasis",
    "ProductBasis",
    "coherence",
    "isometry_constant",
    "natural_walk",
    "sample_bound",
    "sub_chains",
    "support_changes",
    "support_thresholds",
    "wavelet_basis",
]
