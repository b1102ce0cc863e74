"""What every request passes before it is routed. It is plain ASGI, to stay cheap."""
