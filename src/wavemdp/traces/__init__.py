"""Users' files: measured traces in, policies out."""
