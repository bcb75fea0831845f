"""Tensors with named axes, conditional tables, and expectations over them."""
