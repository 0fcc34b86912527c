"""Chooses the cases that every run includes."""

import pytest


def sliced(cases, *quick):
    """The other cases run only in the sweep."""
    assert all(each in cases for each in quick)
    return [each if each in quick else pytest.param(each, marks=pytest.mark.sweep) for each in cases]
