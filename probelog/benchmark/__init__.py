"""The operator's labelled addresses, and scoring them."""
