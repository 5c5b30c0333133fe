"""Collecting rollouts from a task family."""
