"""What is done with many runs, or beside them: sweeps, plots, pictures and checks."""
