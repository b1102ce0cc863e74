"""Checking what a purchase delivered."""
