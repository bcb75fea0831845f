"""Gymnasium environments in and out."""
