"""Co-link chains and diffusion wavelets."""
