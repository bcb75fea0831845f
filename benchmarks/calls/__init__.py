"""Every public call and command, on a small input and on one ten times larger."""
