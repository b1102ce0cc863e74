"""The operator's corrections and redactions."""
