"""Rules that turn a problem and parameters into better parameters."""
