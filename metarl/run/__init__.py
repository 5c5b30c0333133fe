"""The trainer, the few-shot evaluator and the run folder."""
