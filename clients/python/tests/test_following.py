"""Values that follow a database, and requests that see their own writes."""

import asyncio
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from asgiref.sync import sync_to_async
from django.core.cache import caches
from django.db import connection, models
from django.http import HttpRequest, HttpResponse
from django.test import RequestFactory, override_settings

import seawall
import servers
from seawall.django import cache_page, row_tag, sync_middleware
from seawall.django._rows import spell
from servers import Process, Relay
from support import Work

CONFIG = """
[origins.shop]
url = "sqlite:shop.db"
follow = true

[caches.items]
table = "shop_item"
max_lag = "10s"
writable = true

[caches.pages]
computed = true
origin = "shop"
max_lag = "10s"
"""


class Item(models.Model):
    id: Any = models.IntegerField(primary_key=True)

    class Meta:
        app_label = "shop"


class Lamp(Item):
    class Meta:
        app_label = "shop"


class Review(models.Model):
    id: Any = models.UUIDField(primary_key=True)
    item: Any = models.ForeignKey(Item, models.CASCADE)

    class Meta:
        app_label = "shop"


def write(folder: Path, sql: str) -> None:
    with closing(sqlite3.connect(folder / "shop.db", timeout=servers.PATIENCE)) as db:
        db.executescript(sql)


def django_cache(url: str) -> Any:
    options = {"cache": "pages", "socket_timeout": 20, "connect_timeout": 20}
    backend = {"BACKEND": "seawall.django.SeawallCache", "LOCATION": url, "OPTIONS": options}
    return override_settings(CACHES={"default": backend})


@pytest.fixture
def shop(tmp_path: Path) -> Iterator[Process]:
    write(tmp_path, "CREATE TABLE shop_item (id INTEGER PRIMARY KEY, v INT)")
    write(tmp_path, "INSERT INTO shop_item VALUES (1, 0), (2, 0)")
    with servers.node(tmp_path, CONFIG) as node:
        node.ask("SEAWALL.SYNC")
        yield node


def test_sync_shows_a_commit(shop: Process, tmp_path: Path) -> None:
    async def on_a_loop() -> None:
        async with seawall.AsyncClient(shop.url, socket_timeout=20) as client:
            await client.sync()

    with seawall.Client(shop.url, socket_timeout=20) as client:
        for v in range(1, 7):
            assert client.cache("items").get(1)["v"] == v - 1
            write(tmp_path, f"UPDATE shop_item SET v = {v}")
            if v % 2:
                client.sync()
            else:
                asyncio.run(on_a_loop())


def test_sync_gives_up(shop: Process, tmp_path: Path) -> None:
    with closing(sqlite3.connect(tmp_path / "shop.db", timeout=servers.PATIENCE)) as db:
        db.execute("BEGIN EXCLUSIVE")
        with seawall.Client(shop.url) as client, pytest.raises(seawall.WaitTimeout):
            client.sync(0.1)


def test_models_are_spelled_as_their_rows() -> None:
    review = Review(id=uuid.UUID(int=10))
    assert spell([Item(id=7), Item, "sale"]) == ["shop_item.id=7", "shop_item.*", "sale"]
    assert spell(Lamp(id=7, item_ptr_id=7)) == ["shop_lamp.item_ptr_id=7", "shop_item.id=7"]
    assert spell(review) == [f"shop_review.id={10:032x}"]
    assert row_tag(Review, item=Item(id=7)) == row_tag(Review, item=7) == "shop_review.item_id=7"
    with pytest.raises(ValueError, match="names no row"):
        spell(Item())


def test_only_what_names_a_changed_row_is_dropped(shop: Process) -> None:
    view = Work(HttpResponse("page"))
    page: Any = cache_page(60, tags=Item)(lambda _: view())
    first, second = Work(1), Work(2)
    with django_cache(shop.url):
        cache: Any = caches["default"]
        cache.set("session", "kept")
        for _ in range(2):
            for _ in range(2):
                cache.get_or_set("first", first, tags=lambda pk: Item(id=pk))
                cache.get_or_set("second", second, tags=[Item(id=2)])
                page(RequestFactory().get("/"))
            shop.ask("SEAWALL.PUT", "items:1", '{"v": 5}')
        assert (first.calls, second.calls, view.calls) == (2, 1, 2)
        assert cache.get("session") == "kept"


def query(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as cursor:
        cursor.execute(request.GET["sql"])
    return HttpResponse()


@pytest.mark.parametrize("is_async", [False, True])
def test_the_middleware_syncs_only_after_a_write(relay: Relay, is_async: bool) -> None:
    async def awaited(request: HttpRequest) -> HttpResponse:
        return await sync_to_async(query)(request)

    view: Any = awaited if is_async else query
    with django_cache(relay.url):
        handle = sync_middleware(view)
        for sql, syncs in [(" select 1", 0), ("CREATE TABLE IF NOT EXISTS t (v)", 1)]:
            response = handle(RequestFactory().get("/", {"sql": sql}))
            assert (asyncio.run(response) if is_async else response).status_code == 200
            assert relay.sent.count(b"SEAWALL.SYNC") == syncs


def test_a_failed_sync_costs_no_response(nowhere: str, caplog: pytest.LogCaptureFixture) -> None:
    request = RequestFactory().get("/", {"sql": "CREATE TABLE IF NOT EXISTS t (v)"})
    with django_cache(nowhere):
        assert sync_middleware(query)(request).status_code == 200
    assert "may not see its own writes" in caplog.text
