"""What a seller should fix. The endpoint's page, its JSON and `probelog check` share it."""
