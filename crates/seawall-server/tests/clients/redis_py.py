"""redis-py on its default settings, against `seawall demo` at the URL in SEAWALL_URL."""

import asyncio
import json
import os

import redis
import redis.asyncio

url = os.environ["SEAWALL_URL"]
client = redis.Redis.from_url(url)


def refusal(call):
    try:
        call()
    except redis.ResponseError as error:
        return str(error)
    raise AssertionError("it was not refused")


def ids(rows):
    return [row and json.loads(row)["id"] for row in rows]


assert client.ping()
assert client.info()["loading"] == 0
assert ids([client.get("products:42"), client.get("products:99999")]) == [42, None]
assert ids(client.mget("products:1", "products:99999", "categories:2")) == [1, None, 2]
assert client.exists("products:1", "products:99999") == 1

stored = client.execute_command("SEAWALL.PUT", "products:42", json.dumps({"name": "Tø\r\n"}))
assert json.loads(stored)["name"] == "Tø\r\n"
assert client.delete("products:42") == 1
assert client.get("products:42") == stored
assert client.bf().exists("products", 42)
assert [bool(answer) for answer in client.bf().mexists("products", 1, 99999)] == [True, False]

# The default pipeline is wrapped in MULTI and EXEC.
for pipeline in (client.pipeline(), client.pipeline(transaction=False)):
    for number in range(1, 201):
        pipeline.get(f"products:{number}")
    assert ids(pipeline.execute()) == list(range(1, 201))

assert "SEAWALL.PUT" in refusal(lambda: client.set("products:1", "x", ex=60))
assert refusal(lambda: client.get("products:x")).startswith("BAD_KEY")


async def together():
    async with redis.asyncio.Redis.from_url(url) as other:
        return await asyncio.gather(other.get("products:7"), other.get("products:8"))


assert ids(asyncio.run(together())) == [7, 8]
print("passed")
