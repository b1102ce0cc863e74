"""Everything that Probelog publishes, as a function of the ledger, a time and the rules."""
