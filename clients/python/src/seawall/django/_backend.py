"""Django's cache contract, on a computed cache."""

import hashlib
import inspect
import pickle
from collections.abc import Iterable, Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.core import exceptions
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
from django.http import Http404
from django.utils.module_loading import import_string

from .. import _engine
from .._blocking import run
from .._codecs import Codec
from .._engine import SYNC_WAIT, Engine, Expected, Recipe
from .._errors import Absent, ServerError, Unreachable
from .._transport import Runtime
from .._wire import LONGEST_TTL, Command, batches, cache_prefix, milliseconds, wire_key
from ._rows import ModelTags, Tag, spell, spelled

#: What Django answers with a 4xx. These say nothing against the next caller's computation.
CONTROL_FLOW: Expected = (
    Http404,
    exceptions.PermissionDenied,
    exceptions.ObjectDoesNotExist,
    exceptions.BadRequest,
    exceptions.SuspiciousOperation,
)
PIPELINE = 100
CLIENT_OPTIONS = tuple(inspect.getfullargspec(Engine).kwonlyargs)

# Django makes a backend for each thread and each async request. They meet here.
_engines: dict[str, Engine] = {}


class _Pickle:
    """Leaves integers as digits, which the server can add to."""

    def dumps(self, value: Any, /) -> bytes:
        return b"%d" % value if type(value) is int else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def loads(self, data: bytes, /) -> Any:
        return pickle.loads(data) if data.startswith(pickle.PROTO) else int(data)


class _Custom:
    """A `serializer` for Django's Redis backend, which may give an integer or a string."""

    def __init__(self, serializer: Any) -> None:
        serializer = _imported(serializer)
        self._serializer = serializer() if callable(serializer) else serializer

    def dumps(self, value: Any, /) -> bytes:
        data = self._serializer.dumps(value)
        return data if isinstance(data, bytes) else str(data).encode()

    def loads(self, data: bytes, /) -> Any:
        return self._serializer.loads(data)


def _imported(thing: Any) -> Any:
    return import_string(thing) if isinstance(thing, str) else thing


class SeawallCache(BaseCache):
    """A cache backend whose `get_or_set` computes once across the fleet."""

    def __init__(self, server: str | Sequence[str], params: dict[str, Any]) -> None:
        super().__init__(params)
        options = dict(params.get("OPTIONS", {}))
        options.pop("MAX_ENTRIES", None)
        options.pop("CULL_FREQUENCY", None)
        serializer = options.pop("serializer", None)
        self._codec: Codec = _Pickle() if serializer is None else _Custom(serializer)
        self.expected = (*CONTROL_FLOW, *map(_imported, options.pop("expected", ())))
        self._none_is_absent = bool(options.pop("none_is_absent", False))
        if "cache" not in options:
            raise exceptions.ImproperlyConfigured(
                'SeawallCache needs the name of a computed cache: "OPTIONS": {"cache": "pages"}'
            )
        self._name = options.pop("cache")
        if unknown := options.keys() - CLIENT_OPTIONS:
            raise exceptions.ImproperlyConfigured(
                f"SeawallCache has no option {min(unknown)!r}. It has cache, expected, "
                f"none_is_absent, serializer, {', '.join(CLIENT_OPTIONS)}"
            )
        identity = repr((server, sorted(options.items())))
        try:
            self._prefix = cache_prefix(self._name)
            self.engine = _engines.get(identity) or _engines.setdefault(
                identity, Engine(server, **options)
            )
        except (TypeError, ValueError) as error:
            raise exceptions.ImproperlyConfigured(f"SeawallCache: {error}") from error
        self._blocking = self.engine.blocking

    def wire_key(self, key: Any, version: int | None = None) -> bytes:
        name = str(self.make_and_validate_key(key, version))
        if "\0" in name:
            # Django allows it with a warning, and the server does not.
            name = f"#{hashlib.sha256(name.encode()).hexdigest()}"
        return wire_key(self._prefix, name)

    def _ttl_ms(self, timeout: Any) -> int | None:
        """None is for ever, and 0 is not at all."""
        if timeout is DEFAULT_TIMEOUT:
            timeout = self.default_timeout
        return None if timeout is None else milliseconds(timeout)

    def _set_command(self, key: bytes, value: Any, ttl_ms: int | None) -> Command:
        data = self._codec.dumps(value)
        if ttl_ms == 0:
            return ["DEL", key]
        return ["SET", key, data] if ttl_ms is None else ["SET", key, data, "PX", ttl_ms]

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        data = run(self._blocking.ask("GET", self.wire_key(key, version)))
        return default if data is None else self._codec.loads(data)

    def get_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        names = {self.wire_key(key, version): key for key in keys}
        values = run(_engine.read_many(self._blocking, list(names)))
        found = zip(names.values(), values, strict=True)
        return {key: self._codec.loads(data) for key, data in found if data is not None}

    def has_key(self, key: Any, version: int | None = None) -> bool:
        return bool(run(self._blocking.ask("EXISTS", self.wire_key(key, version))))

    def set(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> None:
        for error in self._set_all({key: value}, timeout, version).values():
            raise error

    def set_many(
        self, data: dict[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        return list(self._set_all(data, timeout, version))

    def _set_all(
        self, data: dict[Any, Any], timeout: Any, version: int | None
    ) -> dict[Any, ServerError]:
        """Returns the keys whose values are too large, after dropping their old values."""
        ttl_ms = self._ttl_ms(timeout)
        writes = [
            (key, self._set_command(self.wire_key(key, version), value, ttl_ms))
            for key, value in data.items()
        ]
        too_large = {}
        for batch in batches(writes, PIPELINE):
            replies = run(self._blocking.send([command for _, command in batch]))
            for (key, command), reply in zip(batch, replies, strict=True):
                if isinstance(reply, ServerError):
                    if reply.code != "TOO_LARGE" and "the command is over" not in str(reply):
                        raise reply
                    run(self._blocking.ask("DEL", command[1]))
                    too_large[key] = reply
        return too_large

    def add(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> bool:
        name = self.wire_key(key, version)
        return run(self._add(self._blocking, name, value, self._ttl_ms(timeout)))

    async def _add(self, runtime: Runtime, key: bytes, value: Any, ttl_ms: int | None) -> bool:
        command = self._set_command(key, value, ttl_ms)
        if ttl_ms == 0:
            return not await runtime.ask("EXISTS", key)
        return await runtime.ask(*command, "NX", repeatable=False) is not None

    def touch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        name, ttl_ms, ask = self.wire_key(key, version), self._ttl_ms(timeout), self._blocking.ask
        if ttl_ms is None:
            # PERSIST also answers 0 for a key that is there and has no end.
            return bool(run(ask("PERSIST", name)) or run(ask("EXISTS", name)))
        return bool(run(ask("PEXPIRE", name, ttl_ms) if ttl_ms else ask("DEL", name)))

    def incr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        name = self.wire_key(key, version)
        if not run(self._blocking.ask("EXISTS", name)):
            raise ValueError(f"Key '{key}' not found.")
        try:
            return int(run(self._blocking.ask("INCRBY", name, delta, repeatable=False)))
        except ServerError as error:
            if "not an integer" in str(error):
                raise TypeError(f"Key '{key}' and the delta must be 64-bit integers.") from error
            raise

    def delete(self, key: Any, version: int | None = None) -> bool:
        return bool(run(self._blocking.ask("DEL", self.wire_key(key, version))))

    def delete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        run(_engine.delete(self._blocking, [self.wire_key(key, version) for key in keys]))

    def clear(self) -> None:
        run(_engine.clear(self._blocking, self._name))

    def invalidate(self, *tags: Tag) -> None:
        """Drops what `get_or_set` and `cache_page` stored with any of these tags."""
        run(_engine.invalidate(self._blocking, self._name, spell(tags)))

    def sync(self, wait: float = SYNC_WAIT) -> None:
        """Returns once the caches show all that the followed databases had committed."""
        run(_engine.sync(self._blocking, self.engine.timeouts, wait))

    def get_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        *,
        tags: ModelTags = (),
    ) -> Any:
        """As Django's, but one caller in the fleet calls `default`. An absence gives None."""
        name = self.wire_key(key, version)
        return run(self._get_or_set(self._blocking, name, default, timeout, tags))

    async def aget_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        *,
        tags: ModelTags = (),
    ) -> Any:
        """As `get_or_set`. What `default` returns is awaited if it can be."""
        name = self.wire_key(key, version)
        return await self._get_or_set(self.engine.threaded, name, default, timeout, tags)

    async def _get_or_set(
        self, runtime: Runtime, key: bytes, default: Any, timeout: Any, tags: ModelTags
    ) -> Any:
        ttl_ms = self._ttl_ms(timeout)
        try:
            if ttl_ms == 0 or not (callable(default) or tags):
                return await self._get_or_add(runtime, key, default, ttl_ms)
            compute = default if callable(default) else lambda: default
            ttl = LONGEST_TTL if ttl_ms is None else ttl_ms / 1000
            recipe = Recipe(
                compute,
                self._codec,
                ttl,
                spelled(tags),
                self.expected,
                prefer_written=True,
                none_is_absent=self._none_is_absent,
            )
            return await self.engine.get_or_compute(runtime, key, recipe)
        except Absent as answer:
            if answer.key not in {None, key.decode()}:
                raise
            return None

    async def _get_or_add(
        self, runtime: Runtime, key: bytes, default: Any, ttl_ms: int | None
    ) -> Any:
        """For when there is nothing to compute, or nothing to share.

        A constant is often a counter's first value, which an early refresh would put back.
        """
        try:
            data = await runtime.ask("GET", key)
            if data is None and ttl_ms != 0 and not await self._add(runtime, key, default, ttl_ms):
                data = await runtime.ask("GET", key)
            if data is not None:
                return self._codec.loads(data)
        except Unreachable:
            if not self.engine.computes_alone:
                raise
        return await runtime.call(default) if callable(default) else default

    # BaseCache's versions of these take a round trip for each key, and its aincr is not atomic.

    async def aget_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        return await sync_to_async(self.get_many)(keys, version)

    async def aset_many(
        self, data: dict[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        return await sync_to_async(self.set_many)(data, timeout, version)

    async def adelete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        await sync_to_async(self.delete_many)(keys, version)

    async def ahas_key(self, key: Any, version: int | None = None) -> bool:
        return await sync_to_async(self.has_key)(key, version)

    async def aincr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        return await sync_to_async(self.incr)(key, delta, version)

    async def ainvalidate(self, *tags: Tag) -> None:
        await sync_to_async(self.invalidate)(*tags)
