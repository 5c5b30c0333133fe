"""The base algorithms, composed from objectives and steps."""
