"""Runs the folds and keeps their state in a database that can be thrown away."""
