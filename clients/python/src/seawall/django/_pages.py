"""A `cache_page` that renders once across the fleet.

A URL's first key holds a whole page with its `Vary` headers, so readers can queue for it before
anyone knows those headers. A reader whom that page does not suit goes on to a key made from its
own values of them. No page is served without that check.
"""

import functools
import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeAlias, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import cache_page as django_cache_page

from .._blocking import run
from .._engine import NotWaiting, tag_list
from .._errors import RecursiveComputation, SeawallError
from .._leases import Lease
from .._transport import Runtime
from .._wire import milliseconds
from ._backend import SeawallCache
from ._policy import Page, audience, digest, is_personal, judge, page_key
from ._rows import TagList, is_model, spell

log = logging.getLogger("seawall")

View = TypeVar("View", bound=Callable[..., Any])
PageTags: TypeAlias = TagList | Callable[[HttpRequest, HttpResponse], TagList]

#: For how long readers do not queue for a page that could not be kept.
UNCACHEABLE_MS = 5000
#: The seconds in which a view's `TemplateResponse` must start to render, or lose its lease.
RENDER_WITHIN = 2.0
#: How many keys a request tries. It takes over two only if `Vary` differs between responses.
MAX_KEYS = 4


def cache_page(
    timeout: float | None,
    *,
    cache: str | None = None,
    key_prefix: str | None = None,
    tags: PageTags = (),
) -> Callable[[View], View]:
    """Django's `cache_page`, with one render for all the readers of a page.

    `tags` may be a function of the request and the response. On any other backend than
    `SeawallCache` this is Django's own decorator, and the tags are ignored.
    """
    if is_model(tags) or not callable(tags):
        tags = tag_list(spell(cast(TagList, tags)))

    def decorate(view: View) -> View:
        unprotected = django_cache_page(timeout, cache=cache, key_prefix=key_prefix)(view)

        def visit(request: HttpRequest) -> _Visit | None:
            backend = caches[cache or DEFAULT_CACHE_ALIAS]
            if isinstance(backend, SeawallCache) and request.method in {"GET", "HEAD"}:
                return _Visit(backend, request, timeout, key_prefix or "", tags)
            return None

        async def awaited(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if (this := visit(request)) is None:
                return await unprotected(request, *args, **kwargs)
            return await this.serve(this.engine.threaded, lambda: view(request, *args, **kwargs))

        def plain(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if (this := visit(request)) is None:
                return unprotected(request, *args, **kwargs)
            return run(this.serve(this.engine.blocking, lambda: view(request, *args, **kwargs)))

        return cast(View, functools.wraps(view)(awaited if iscoroutinefunction(view) else plain))

    return decorate


class _Visit:
    """One request for a page. It calls the view at most once."""

    def __init__(
        self,
        backend: SeawallCache,
        request: HttpRequest,
        timeout: float | None,
        key_prefix: str,
        tags: PageTags,
    ) -> None:
        self.engine = backend.engine
        self._backend = backend
        self._request = request
        self._timeout = timeout
        self._key_prefix = key_prefix
        self._tags = tags
        self._first_key = self._key = self._page_key()
        self._lease: Lease | None = None
        self._old: Page | None = None

    def _page_key(self, method: str | None = None) -> str:
        return page_key(self._request, self._key_prefix, method or str(self._request.method))

    async def serve(self, runtime: Runtime, view: Callable[[], Any]) -> Any:
        page = await self._kept_for_get(runtime) if self._request.method == "HEAD" else None
        page = page or await self._claim(runtime)
        if page is not None:
            # As on a hit of Django's own, the site-wide middleware is not to store it again.
            self._request._cache_update_cache = False  # type: ignore[attr-defined]
            return page.response()
        try:
            with self._computing():
                response = await runtime.call(view)
        except BaseException as error:
            if (old := await self._failed(runtime, error)) is None:
                raise
            return old
        if not getattr(response, "is_rendered", True):
            self._keep_when_rendered(response)
        else:
            await self._keep(runtime, response)
        return response

    async def _kept_for_get(self, runtime: Runtime) -> Page | None:
        """A HEAD may be answered with a GET's page, but must not compute one."""
        first = key = self._page_key("GET")
        with suppress(SeawallError):
            for _ in range(MAX_KEYS):
                data = await runtime.ask("GET", self._backend.wire_key(key))
                if data is None:
                    break
                page = Page.load(data)
                if page.suits(self._request):
                    return page
                key = f"{first}.{digest(self._request, page.vary)}"
        return None

    async def _claim(self, runtime: Runtime) -> Page | None:
        """The page to serve. With None the view is to be called, under a lease if there is one."""

        async def uncacheable() -> bool:
            return bool(await runtime.ask("EXISTS", self._marker()))

        for _ in range(MAX_KEYS):
            key = self._backend.wire_key(self._key)
            try:
                data, self._lease = await self.engine.claim(runtime, key, uncacheable)
            except (NotWaiting, RecursiveComputation):
                break
            if data is None:
                break
            page = Page.load(data)
            if page.suits(self._request):
                self._old = page
                return page if self._lease is None else None
            if self._lease is not None:
                break
            self._key = f"{self._first_key}.{digest(self._request, page.vary)}"
        return None

    def _marker(self) -> bytes:
        return self._backend.wire_key(f"{self._key}.no{audience(self._request)}")

    def _computing(self) -> AbstractContextManager[None]:
        return nullcontext() if self._lease is None else self._lease.computing()

    async def _keep(self, runtime: Runtime, response: Any) -> None:
        try:
            # A view that changes the language or the time zone has made another key's page.
            if response is not None and self._page_key() == self._first_key:
                verdict = judge(self._request, response, self._timeout)
                if verdict is not None and self._lease is not None and self._lease.open:
                    page, ttl = verdict
                    own: Any = self._tags
                    tags = tag_list(spell(own(self._request, response) if callable(own) else own))
                    await self._lease.fill(runtime, page.dump(), milliseconds(ttl), tags)
        finally:
            await self._pass(runtime)

    async def _pass(self, runtime: Runtime) -> None:
        """Gives back a lease that is still open, and tells other readers not to queue."""
        if self._lease is not None and self._lease.open:
            try:
                with suppress(SeawallError):
                    await runtime.ask("SET", self._marker(), 1, "PX", UNCACHEABLE_MS)
            finally:
                await self._lease.release(runtime)

    async def _failed(self, runtime: Runtime, error: BaseException) -> HttpResponse | None:
        """Ends the lease. Returns the old page if that is to be served in place of the error."""
        if self._lease is None or not self._lease.open:
            return None
        # The key may be every user's, and one user's failure must not back the others off.
        may_be_own = self._old is None and is_personal(self._request)
        if isinstance(error, self._backend.expected) or may_be_own:
            await self._pass(runtime)
        elif not isinstance(error, Exception) or self._lease.token is None:
            # Without Seawall a failure would be raised in the requests that wait for this one.
            await self._lease.release(runtime)
        else:
            await self._lease.release(runtime, error)
            if self._old is not None:
                path = self._request.path
                log.error("Refreshing %r failed, so its old page is used", path, exc_info=error)
                return self._old.response()
        return None

    def _keep_when_rendered(self, response: Any) -> None:
        """Holds the lease until Django renders the response.

        Rendering it now would pass over template response middleware, and the REST framework
        chooses its renderer only after the view.
        """
        blocking = self.engine.blocking
        never_rendered = threading.Timer(RENDER_WITHIN, lambda: run(self._pass(blocking)))
        never_rendered.daemon = True
        original = response.render

        def render() -> Any:
            never_rendered.cancel()
            vars(response).pop("render", None)
            try:
                with self._computing():
                    return original()
            except BaseException as error:
                if (old := run(self._failed(blocking, error))) is None:
                    raise
                return old
            finally:
                run(self._pass(blocking))

        response.add_post_render_callback(lambda rendered: run(self._keep(blocking, rendered)))
        if self._lease is not None:
            response.render = render
            never_rendered.start()
