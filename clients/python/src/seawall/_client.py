"""The plain and the asyncio client."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Literal, ParamSpec, Self, TypeVar, cast, overload

from . import _engine
from ._asyncio import Native
from ._blocking import run
from ._codecs import JSON, Codec
from ._engine import SYNC_WAIT, Engine, Expected, Recipe, Tags, Ttl
from ._naming import key_maker
from ._transport import Runtime
from ._wire import Key, cache_prefix, wire_key

P = ParamSpec("P")
T = TypeVar("T")
K = TypeVar("K", bound=Key)


class _BaseCache:
    def __init__(self, engine: Engine, on_loop: Runtime, name: str, codec: Codec) -> None:
        self.name = name
        self._engine = engine
        self._blocking = engine.blocking
        self._on_loop = on_loop
        self._prefix = cache_prefix(name)
        self._codec = codec

    def cached(
        self,
        key: str | Callable[..., Key] | None = None,
        *,
        ttl: Ttl = None,
        tags: Tags = (),
        expected: Expected = (),
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """Decorates a plain or an async function with `get_or_compute`.

        `key` is a format string over the function's parameters, or a function of the same
        arguments. By default it is made of the function's name and its arguments. Each tag is a
        format string too, unless `tags` is a function of the value.
        """
        templates = [] if callable(tags) else _engine.tag_list(tags)

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            make_key = key_maker(function, key)
            make_tags = [key_maker(function, template) for template in templates]

            async def call(runtime: Runtime, args: Any, kwargs: Any) -> Any:
                compute = functools.partial(function, *args, **kwargs)
                name = make_key(*args, **kwargs)
                own = tags if callable(tags) else [str(make(*args, **kwargs)) for make in make_tags]
                return await self._get_or_compute(runtime, name, compute, ttl, own, expected)

            async def awaited(*args: Any, **kwargs: Any) -> Any:
                return await call(self._on_loop, args, kwargs)

            def plain(*args: Any, **kwargs: Any) -> Any:
                return run(call(self._blocking, args, kwargs))

            wrapper = awaited if inspect.iscoroutinefunction(function) else plain
            return cast(Callable[P, T], functools.wraps(function)(wrapper))

        return decorate

    async def _get_or_compute(
        self,
        runtime: Runtime,
        key: Key,
        compute: Callable[[], Any],
        ttl: Ttl,
        tags: Tags,
        expected: Expected,
    ) -> Any:
        recipe = Recipe(compute, self._codec, ttl, tags, expected)
        return await self._engine.get_or_compute(runtime, wire_key(self._prefix, key), recipe)

    async def _get(self, runtime: Runtime, key: Key, default: Any) -> Any:
        data = await runtime.ask("GET", wire_key(self._prefix, key))
        return default if data is None else self._codec.loads(data)

    async def _get_many(self, runtime: Runtime, keys: Iterable[K]) -> dict[K, Any]:
        if isinstance(keys, str):
            raise TypeError("get_many takes several keys, not a string")
        keys = list(keys)
        found = zip(keys, await _engine.read_many(runtime, self._keys(keys)), strict=True)
        return {key: self._codec.loads(data) for key, data in found if data is not None}

    def _keys(self, keys: Iterable[Key]) -> list[bytes]:
        return [wire_key(self._prefix, key) for key in keys]


class Cache(_BaseCache):
    """One of the server's caches, from `Client.cache`."""

    def get_or_compute(
        self,
        key: Key,
        compute: Callable[[], T],
        *,
        ttl: Ttl = None,
        tags: Tags = (),
        expected: Expected = (),
    ) -> T:
        """Returns the cached value, or calls `compute` if it is this caller's turn.

        `ttl` and `tags` may be functions of the value. A TTL of None is the cache's own, and one
        of 0 keeps nothing. Exceptions of the `expected` types are answers and not failures, so
        they do not back the key off. Raises `Absent` if there is no such thing.
        """
        return cast(T, run(self._get_or_compute(self._blocking, key, compute, ttl, tags, expected)))

    def get(self, key: Key, default: Any = None) -> Any:
        """Reads a fresh value, or a row of a row cache. Raises if Seawall cannot say."""
        return run(self._get(self._blocking, key, default))

    def get_many(self, keys: Iterable[K]) -> dict[K, Any]:
        """Reads any number of keys, and leaves out those with no value."""
        return run(self._get_many(self._blocking, keys))

    def delete(self, *keys: Key) -> int:
        """Drops values, and any being computed. Counts the keys that had one."""
        return run(_engine.delete(self._blocking, self._keys(keys)))

    def invalidate(self, *tags: str) -> None:
        """Drops the values that have any of these tags."""
        run(_engine.invalidate(self._blocking, self.name, tags))

    def clear(self, *, soft: bool = False) -> None:
        """Drops every value or, with `soft`, has each refreshed while it is still served."""
        run(_engine.clear(self._blocking, self.name, soft=soft))


class AsyncCache(_BaseCache):
    """One of the server's caches, from `AsyncClient.cache`. Its methods are those of `Cache`."""

    @overload
    async def get_or_compute(
        self,
        key: Key,
        compute: Callable[[], Awaitable[T]],
        *,
        ttl: Ttl = None,
        tags: Tags = (),
        expected: Expected = (),
    ) -> T: ...

    @overload
    async def get_or_compute(
        self,
        key: Key,
        compute: Callable[[], T],
        *,
        ttl: Ttl = None,
        tags: Tags = (),
        expected: Expected = (),
    ) -> T: ...

    async def get_or_compute(
        self,
        key: Key,
        compute: Callable[[], Any],
        *,
        ttl: Ttl = None,
        tags: Tags = (),
        expected: Expected = (),
    ) -> Any:
        """As `Cache.get_or_compute`. What `compute` returns is awaited if it can be."""
        return await self._get_or_compute(self._on_loop, key, compute, ttl, tags, expected)

    async def get(self, key: Key, default: Any = None) -> Any:
        return await self._get(self._on_loop, key, default)

    async def get_many(self, keys: Iterable[K]) -> dict[K, Any]:
        return await self._get_many(self._on_loop, keys)

    async def delete(self, *keys: Key) -> int:
        return await _engine.delete(self._on_loop, self._keys(keys))

    async def invalidate(self, *tags: str) -> None:
        await _engine.invalidate(self._on_loop, self.name, tags)

    async def clear(self, *, soft: bool = False) -> None:
        await _engine.clear(self._on_loop, self.name, soft=soft)


class _BaseClient:
    def __init__(
        self,
        urls: str | Sequence[str] = "redis://127.0.0.1:7479",
        *,
        wait: float = 30.0,
        socket_timeout: float = 2.0,
        connect_timeout: float = 1.0,
        if_unreachable: Literal["compute", "fail"] = "compute",
        shuffle: bool = True,
    ) -> None:
        """Connects when it is first used.

        Args:
            urls: The nodes, as a list or separated by commas.
            wait: The seconds that a call may wait for other callers and for limits.
            socket_timeout: The seconds after which a silent node is given up.
            connect_timeout: The same, for connecting.
            if_unreachable: What `get_or_compute` does when no node answers.
            shuffle: Whether each process tries the nodes in an order of its own.
        """
        self._engine = Engine(
            urls,
            wait=wait,
            socket_timeout=socket_timeout,
            connect_timeout=connect_timeout,
            if_unreachable=if_unreachable,
            shuffle=shuffle,
        )


class Client(_BaseClient):
    """A blocking client. Make one and share it: it is safe across threads and forks."""

    def cache(self, name: str, *, codec: Codec = JSON) -> Cache:
        return Cache(self._engine, self._engine.threaded, name, codec)

    def sync(self, wait: float = SYNC_WAIT) -> None:
        """Returns once the caches show all that the followed databases had committed.

        Call it after a commit, to read your own writes. Raises `WaitTimeout` after `wait` seconds.
        """
        run(_engine.sync(self._engine.blocking, self._engine.timeouts, wait))

    def close(self) -> None:
        """Closes the idle connections."""
        run(self._engine.blocking.pool.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """An asyncio client. Make one and share it."""

    @functools.cached_property
    def _native(self) -> Native:
        return Native(self._engine.nodes, self._engine.timeouts)

    def cache(self, name: str, *, codec: Codec = JSON) -> AsyncCache:
        return AsyncCache(self._engine, self._native, name, codec)

    async def sync(self, wait: float = SYNC_WAIT) -> None:
        """As `Client.sync`."""
        await _engine.sync(self._native, self._engine.timeouts, wait)

    async def aclose(self) -> None:
        """Closes the idle connections."""
        await self._native.close()
        run(self._engine.blocking.pool.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
