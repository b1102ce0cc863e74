"""Evidence to keep and query: reading a copy of the log, past days, tables and bundles."""
