"""From names and settings to learners and runs."""
