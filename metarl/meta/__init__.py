"""Adaptation and the meta-learners."""
