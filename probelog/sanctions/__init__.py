"""Loading sanctions lists."""
