"""Plumbing that every layer uses: errors, files, storage, memory, progress and compiling."""
