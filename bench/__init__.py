"""Measures Rushlight beside its peers; `python -m bench --help` says how."""
