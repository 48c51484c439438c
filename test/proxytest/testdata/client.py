"""Uses a server through redis-py: client.py Redis|RedisCluster HOST:PORT"""

import sys

import redis


def check(got, want):
    if got != want:
        raise AssertionError(f"got {got!r}, want {want!r}")


r = getattr(redis, sys.argv[1]).from_url("redis://" + sys.argv[2])

check(r.set("{a}k", b"\x00\xff"), True)
for _ in range(3):
    check(r.mget("{a}k", "{a}nothing"), [b"\x00\xff", None])
check(r.hset("h", mapping={"f": 1}), 1)
check(r.hgetall("h"), {b"f": b"1"})

# With the plain client this is a transaction.
check(r.pipeline().incr("{b}n").expire("{b}n", 600).incr("{b}n").execute(), [1, True, 2])
check(sorted(r.scan_iter()), [b"h", b"{a}k", b"{b}n"])

with r.lock("lock", timeout=600):
    check(r.lock("lock").acquire(blocking=False), False)
check(r.exists("lock"), 0)

subscription = r.pubsub()
subscription.subscribe("news")
check(subscription.get_message(timeout=60)["type"], "subscribe")
r.publish("news", "hello")
check(subscription.get_message(timeout=60)["data"], b"hello")
