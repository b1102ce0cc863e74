"""The real jobs, run against the sandbox. Nothing else in the product imports the sandbox."""
