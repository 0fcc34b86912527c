"""Compares Rushlight with eager PyTorch on PyTorch's own database of operators and sample inputs."""
