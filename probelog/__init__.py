"""The command line, settings, scheduling, the audit, and the wiring between packages."""
