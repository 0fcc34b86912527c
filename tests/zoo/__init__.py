"""Whole models, compared with eager PyTorch."""
