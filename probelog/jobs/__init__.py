"""The work that commands and the scheduler share. Each job does whatever is due."""
