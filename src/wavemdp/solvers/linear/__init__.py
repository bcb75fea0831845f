"""Linear systems with the matrix I - discount P."""
