"""Estimating a cost-to-go from one path.

"The paper", and each equation number, is Levorato, Mitra and Goldsmith, "Structure-based learning
in wireless networks via sparse approximation" (EURASIP JWCN, 2012).
"""
