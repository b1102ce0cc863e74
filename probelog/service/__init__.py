"""The running service: the API wired to a deployment, its scheduled work and its health."""
