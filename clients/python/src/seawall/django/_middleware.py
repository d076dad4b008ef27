"""Holds the response to a request that wrote until Seawall shows what it wrote."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.core.cache import caches
from django.db import connections
from django.db.backends.signals import connection_created
from django.http import HttpRequest
from django.utils.decorators import sync_and_async_middleware

from .. import _engine
from .._blocking import run
from .._engine import Engine
from .._errors import SeawallError
from .._transport import Runtime
from ._backend import SeawallCache

log = logging.getLogger("seawall")

#: The seconds that a response waits.
WAIT = 1.0
#: After a sync has failed, responses do not wait for this many seconds.
REST = 5.0

READS = re.compile(r"[\s(]*(select|show|set|pragma|begin|savepoint|release|rollback)\b", re.I)

# It holds a list, since an async view's queries run in a copy of the context.
_writes: ContextVar[list[bool] | None] = ContextVar("seawall_writes", default=None)


def _note(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
    if (writes := _writes.get()) == [] and not READS.match(str(sql)):
        writes.append(True)
    return execute(sql, *rest)


def _watch(connection: Any, **_: Any) -> None:
    # At the front, since `execute_wrapper` takes its own off the end.
    if _note not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _note)


@contextmanager
def _noting_writes() -> Iterator[list[bool]]:
    writes: list[bool] = []
    token = _writes.set(writes)
    try:
        yield writes
    finally:
        _writes.reset(token)


@sync_and_async_middleware
def sync_middleware(get_response: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], Any]:
    """After a request that wrote to a database, calls `sync` on each Seawall in `CACHES`.

    If that fails, the response goes out all the same, and the failure is logged.
    """
    connection_created.connect(_watch)
    for connection in connections.all(initialized_only=True):
        _watch(connection)
    backends = (caches[alias] for alias in settings.CACHES)
    rests_until = {it.engine: 0.0 for it in backends if isinstance(it, SeawallCache)}

    async def sync(runtime_of: Callable[[Engine], Runtime]) -> None:
        for engine in [it for it, until in rests_until.items() if time.monotonic() >= until]:
            try:
                await _engine.sync(runtime_of(engine), engine.timeouts, WAIT)
            except SeawallError as error:
                rests_until[engine] = time.monotonic() + REST
                log.warning("A request may not see its own writes in the cache: %s", error)

    async def awaited(request: HttpRequest) -> Any:
        with _noting_writes() as writes:
            response = await get_response(request)
        if writes:
            await sync(lambda engine: engine.threaded)
        return response

    def plain(request: HttpRequest) -> Any:
        with _noting_writes() as writes:
            response = get_response(request)
        if writes:
            run(sync(lambda engine: engine.blocking))
        return response

    return awaited if iscoroutinefunction(get_response) else plain
