"""Ensemble link learning (Bozkus and Mitra, 2022)."""
