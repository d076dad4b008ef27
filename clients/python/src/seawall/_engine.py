"""Decides when to return, wait, compute or fail, for every client."""

import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from ._asyncio import Threaded
from ._blocking import Blocking
from ._codecs import Codec
from ._errors import (
    Absent,
    ComputationFailed,
    RecursiveComputation,
    ServerError,
    Unreachable,
    WaitTimeout,
    absent,
)
from ._leases import Flights, Lease, LocalLease, TokenLease, Unused, enclosing
from ._nodes import Nodes
from ._renewer import Renewer
from ._transport import Runtime, Timeouts
from ._wire import MAX_TAGS, Duration, batches, milliseconds

log = logging.getLogger("seawall")

Ttl: TypeAlias = Duration | Callable[[Any], Duration | None] | None
Tags: TypeAlias = Iterable[str] | Callable[[Any], Iterable[str]]
Expected: TypeAlias = tuple[type[Exception], ...]

SHORT_PAUSE = 0.1
LONG_PAUSE = 0.25
LONGEST_HOLD = 60.0
SYNC_WAIT = 10.0
PASSING = frozenset({"OVERLOADED", "THROTTLED", "ORIGIN_ERROR", "STORE_UNAVAILABLE"})


class Claim(NamedTuple):
    """A value, the right to compute one, or both for a refresh. An absence has neither."""

    data: bytes | None
    lease: Lease | None


class NotWaiting(Exception):
    """The key is busy, and the caller's `pointless` said not to wait for it."""


@dataclass(slots=True)
class Recipe:
    """How to make one key's value, and how to keep it."""

    compute: Callable[[], Any]
    codec: Codec
    ttl: Ttl
    tags: Tags
    expected: Expected
    #: Whether a caller whose value was overtaken by a write returns what was written.
    prefer_written: bool = False
    #: Whether a result of None says that there is no such thing.
    none_is_absent: bool = False


class Engine:
    """What the threads and tasks of a process share for one set of nodes."""

    def __init__(
        self,
        urls: str | Sequence[str],
        *,
        wait: float = 30.0,
        socket_timeout: float = 2.0,
        connect_timeout: float = 1.0,
        if_unreachable: Literal["compute", "fail"] = "compute",
        shuffle: bool = True,
    ) -> None:
        if if_unreachable not in {"compute", "fail"}:
            raise ValueError('if_unreachable must be "compute" or "fail"')
        if not (wait >= 0 and socket_timeout > 0 and connect_timeout > 0):
            raise ValueError("the timeouts must be positive, and wait must not be negative")
        self.wait = wait
        self.computes_alone = if_unreachable == "compute"
        self.timeouts = Timeouts(connect_timeout, socket_timeout)
        self.nodes = Nodes(urls, shuffle=shuffle, timeout=socket_timeout)
        self.blocking = Blocking(self.nodes, self.timeouts)
        self.threaded = Threaded(self.blocking)
        self._renewer = Renewer(self.blocking)
        self._flights = Flights()

    async def get_or_compute(self, runtime: Runtime, key: bytes, recipe: Recipe) -> Any:
        old, lease = await self.claim(runtime, key)
        if lease is None:
            if old is None:
                raise absent(key)
            return recipe.codec.loads(old)

        try:
            try:
                with lease.computing():
                    value = await runtime.call(recipe.compute)
                if value is None and recipe.none_is_absent:
                    raise Absent
            except Absent as answer:
                # One that a nested read raised is about another key.
                if answer.key is None:
                    ttl_ms = None if answer.ttl is None else milliseconds(answer.ttl)
                    if ttl_ms != 0:
                        await lease.fill(runtime, None, ttl_ms)
                    raise absent(key) from answer
                raise
            except recipe.expected:
                raise
            except Exception as failure:
                await lease.release(runtime, failure)
                if old is None:
                    raise
                log.exception("Refreshing %s failed, so its old value is used", key.decode())
                return recipe.codec.loads(old)
            overtaken = not await _store(runtime, lease, recipe, value)
        finally:
            if lease.open:
                await lease.release(runtime)

        if overtaken and recipe.prefer_written:
            try:
                written = await runtime.ask("GET", key)
            except (ServerError, Unreachable):
                return value
            return value if written is None else recipe.codec.loads(written)
        return value

    async def claim(
        self, runtime: Runtime, key: bytes, pointless: Callable[[], Awaitable[bool]] | None = None
    ) -> Claim:
        """Waits for the key's value, or for the right to compute it.

        While another caller has that right, `pointless` is asked whether to stop waiting.
        """
        fetch: list[bytes | str | int] = ["SEAWALL.FETCH", key]
        if outer := enclosing():
            addresses = self.nodes.addresses
            if any(lease.key == key and lease.addresses & addresses for lease in outer):
                raise RecursiveComputation(f"the computation of {key.decode()} asked for itself")
            if parent := next((lease.token for lease in outer if lease.token), None):
                fetch += ["PARENT", parent]

        async def give_back(reply: list[Any]) -> None:
            if reply[2] is not None:
                await runtime.ask("SEAWALL.RELEASE", key, reply[2], "UNUSED")

        began = time.monotonic()
        deadline = began + self.wait
        hold = 0.0
        met_failure = False
        while True:
            asked = time.monotonic()
            command = [*fetch, "WAIT", milliseconds(hold)] if hold else fetch
            refused = None
            try:
                state, data, token, ms = await runtime.complete(runtime.ask(*command), give_back)
                if token is not None:
                    lease = TokenLease(self.nodes.addresses, key, token, ms / 1000, self._renewer)
                    return Claim(data, lease)
                if state != b"busy":
                    return Claim(data, None)
                if pointless is not None and await pointless():
                    raise NotWaiting
                # A reply that was held, or the first of a caller that can be held, needs no pause.
                held = runtime.hold and time.monotonic() - asked >= hold
                # Polls thin out, or a crowd would take the processor from the computation.
                pause = 0 if held else max(ms / 1000, min((asked - began) / 4, LONG_PAUSE))
            except Unreachable:
                if not self.computes_alone:
                    raise
                if claim := await self._claim_alone(runtime, key, deadline):
                    return claim
                if pointless is not None:
                    raise NotWaiting from None
                pause = 0
            except ServerError as error:
                failed = isinstance(error, ComputationFailed)
                if error.code not in PASSING or (failed and met_failure):
                    raise
                met_failure |= failed
                refused = error
                pause = error.retry_after or SHORT_PAUSE
                if error.code == "OVERLOADED":
                    pause = min(pause, SHORT_PAUSE)

            left = deadline - time.monotonic()
            if left <= 0:
                why = refused or "another caller is still computing it"
                raise WaitTimeout(f"waited {self.wait:g} s for {key.decode()}: {why}") from refused
            if pause:
                # Never early: a second refusal by the same backoff would count as a new failure.
                await runtime.sleep(min(pause * random.uniform(1.05, 1.4), left))
            hold = min(runtime.hold, max(0, deadline - time.monotonic()))
            if pointless is not None:
                hold = min(hold, max(SHORT_PAUSE, time.monotonic() - began))

    async def _claim_alone(self, runtime: Runtime, key: bytes, deadline: float) -> Claim | None:
        """Leads this process's computation or shares it. None if it gave nothing to share."""
        flight = self._flights.join(key)
        if flight is None:
            return Claim(None, LocalLease(self.nodes.addresses, key, self._flights))
        await runtime.join(flight, max(0, deadline - time.monotonic()))
        if not flight.done():
            raise WaitTimeout(
                f"waited {self.wait:g} s for {key.decode()}: Seawall is unreachable, and "
                "another caller in this process is still computing it"
            )
        landing = flight.result()
        if isinstance(landing, Exception):
            raise landing
        return None if isinstance(landing, Unused) else Claim(landing, None)


async def _store(runtime: Runtime, lease: Lease, recipe: Recipe, value: Any) -> bool:
    """Fills the lease unless the TTL says not to. Returns False if something overtook it."""
    ttl = recipe.ttl(value) if callable(recipe.ttl) else recipe.ttl
    ttl_ms = None if ttl is None else milliseconds(ttl)
    if ttl_ms == 0:
        return True
    tags = tag_list(recipe.tags(value) if callable(recipe.tags) else recipe.tags)
    return await lease.fill(runtime, recipe.codec.dumps(value), ttl_ms, tags)


def tag_list(tags: Iterable[str]) -> list[str]:
    """A lone string is one tag, not its letters."""
    listed = [tags] if isinstance(tags, str) else list(dict.fromkeys(map(str, tags)))
    if len(listed) > MAX_TAGS:
        raise ValueError(f"a value may have {MAX_TAGS} tags, not {len(listed)}")
    return listed


async def read_many(runtime: Runtime, keys: Sequence[bytes]) -> list[bytes | None]:
    return [data for batch in batches(keys) for data in await runtime.ask("MGET", *batch)]


async def delete(runtime: Runtime, keys: Sequence[bytes]) -> int:
    return sum([await runtime.ask("DEL", *batch) for batch in batches(keys)])


async def invalidate(runtime: Runtime, cache: str, tags: Sequence[str]) -> None:
    for batch in batches(tags, MAX_TAGS):
        await runtime.ask("SEAWALL.INVALIDATE", cache, *batch)


async def clear(runtime: Runtime, cache: str, *, soft: bool = False) -> None:
    await runtime.ask("SEAWALL.CLEAR", cache, *(["SOFT"] if soft else []))


async def sync(runtime: Runtime, timeouts: Timeouts, wait: float) -> None:
    """A node that held the reply for long would be taken for silent, so a long wait asks again."""
    deadline = time.monotonic() + wait
    while True:
        hold = min(deadline - time.monotonic(), timeouts.reply / 2, LONGEST_HOLD)
        try:
            await runtime.ask("SEAWALL.SYNC", "WAIT", milliseconds(hold))
        except ServerError as error:
            if error.code != "ORIGIN_TIMEOUT":
                raise
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"waited {wait:g} s for a sync: {error}") from error
        else:
            return
