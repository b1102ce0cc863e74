"""Measurements beside their baselines. None of this is installed, and none of it is a test."""
