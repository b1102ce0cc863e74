"""Reading Base."""
