"""How long answers may be kept: a route's `cache_control`. One that names none is `no-store`."""

from litestar.datastructures import CacheControlHeader

BRIEFLY = CacheControlHeader(public=True, max_age=10)
AN_HOUR = CacheControlHeader(public=True, max_age=3600)
FOR_EVER = CacheControlHeader(public=True, max_age=365 * 24 * 3600, immutable=True)
