"""Meta-reinforcement learning that runs in minutes and reads like the equations."""
