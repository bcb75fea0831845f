"""Models, tables, operators, sources, results and their storage."""
