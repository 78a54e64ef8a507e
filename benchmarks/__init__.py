"""Measurements of speed, memory and efficiency. Run each as `python -m benchmarks.<name>`."""
