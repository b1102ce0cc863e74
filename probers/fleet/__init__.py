"""Probing from several machines: the service's side, a vantage's side, and what passes between."""
