"""Reading discovery catalogs, and what changed in them."""
