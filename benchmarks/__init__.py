"""Timings and experiments. docs/performance.md has their commands and figures."""
