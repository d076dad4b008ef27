"""A cache backend, a `cache_page` and a middleware for Django."""

from ._backend import SeawallCache
from ._middleware import sync_middleware
from ._pages import cache_page
from ._rows import row_tag

__all__ = ["SeawallCache", "cache_page", "row_tag", "sync_middleware"]
