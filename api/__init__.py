"""The HTTP service. Routes parse, call and render, and hold no rules."""
