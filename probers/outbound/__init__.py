"""The one way out for every URL that comes from a catalog, a seller or a customer."""
