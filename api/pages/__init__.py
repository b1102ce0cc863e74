"""The public site: the answers of the API, rendered as pages."""
