"""The values and contracts that every other part shares."""
