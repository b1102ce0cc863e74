"""The audit: checks a published log and recomputes its numbers, trusting nothing in it."""
