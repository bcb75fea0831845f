"""The model language: rules, parts, spaces, and the checked network."""
