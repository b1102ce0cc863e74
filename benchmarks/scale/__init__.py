"""`make bench-scale`: what a larger ledger, a full sweep and PostgreSQL cost."""
