"""Both methods in plain PyTorch at its best settings, built from the same variables as the Flax networks."""
