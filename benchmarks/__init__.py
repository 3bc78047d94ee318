"""Speed, memory and accuracy beside peers. Run with ``python -m benchmarks``."""
