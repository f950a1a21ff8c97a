"""Both methods beside their PyTorch versions: `python -m benchmarks.versus`."""
