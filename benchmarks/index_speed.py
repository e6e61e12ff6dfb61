"""The index's speed beside stock pypiserver and nginx, and beside stalled clients."""

import http.client
import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import requests
from twine.package import PackageFile

from index_lab import (
    MB,
    Rows,
    background,
    make_wheel,
    nginx,
    send,
    serving,
)
from server_cost import cpu_spent, peak_memory
from sparkindex.store import Store
from sparkwheels.core.home import Home
from sparkwheels.index import daemon
from sparkwheels.util import files, process

NGINX_PORT, STOCK_PORT = 8001, 8002


def speed(work: Path) -> Rows:
    wheel = make_wheel(work, "big", "1", [os.urandom(MB)] * 1000)
    (plain := work / "plain").mkdir()
    for number in range(1, 21):
        os.link(wheel, plain / f"big-{number}-py3-none-any.whl")
    stock = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "-p", str(STOCK_PORT)]
    with (
        filled_index(work / "small", wheel, 20) as ours,
        filled_index(work / "large", wheel, 200) as larger,
        listening([*stock, "--disable-fallback", str(plain)], STOCK_PORT) as stock_pid,
        listening(nginx(work, plain, f"127.0.0.1:{NGINX_PORT}"), NGINX_PORT) as nginx_pid,
    ):
        port, page = ours.options.port, "/bench/simple/big/"
        (plain / "page").write_bytes(requests.get(ours.options.own_url + page).content)
        pairs = [(latency(port, page), latency(larger.options.port, page)) for _ in range(500)]
        small, large = map(median, zip(*pairs, strict=True))
        our_cpu = cpu_spent(ours.pid, lambda: [latency(port, page) for _ in range(1000)]) / 1000
        times: list[float] = []
        slow = cpu_spent(stock_pid, lambda: times.append(latency(STOCK_PORT, "/simple/big/")))
        yield "project page, 20 wheels of 1 GB", f"{small * 1000:.1f} ms"
        yield "  stock's time / ours", f"{times[0] / small:.0f} (stock: {times[0]:.0f} s)"
        yield "  stock's CPU time / ours", f"{slow / our_cpu:.0f}"
        yield "  our time with 200 wheels / with 20", f"{large / small:.2f}"

        our_url = f"{ours.options.own_url}/-/files/{files.sha256(wheel)}/{wheel.name}"
        nginx_url = f"http://127.0.0.1:{NGINX_PORT}/{wheel.name}"
        for streams, rounds in ((1, 21), (16, 5)):
            ratios = [fetch(nginx_url, streams) / fetch(our_url, streams) for _ in range(rounds)]
            spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            yield f"{streams} download(s) of 1 GB, our rate / nginx's", spread
        for who, pid, url, ask in (
            ("ours", ours.pid, our_url, partial(latency, port, page)),
            ("nginx", nginx_pid, nginx_url, partial(latency, NGINX_PORT, "/page")),
        ):
            with ThreadPoolExecutor() as pool:
                load, times = pool.submit(fetch, url, 16), []
                while not load.done():
                    times.append(ask())
                    time.sleep(0.01)
                load.result()
            worst = quantiles(times, n=20, method="inclusive")[-1]
            result = f"{median(times) * 1000:.1f} ms, 95% within {worst * 1000:.0f} ms"
            yield f"page during 16 downloads, {who}", result
            per_gb = cpu_spent(pid, partial(fetch, url, 16)) / 16
            yield f"  server's CPU time per GB, {who}", f"{per_gb * 1000:.0f} ms"
        yield "peak memory after all that", peak_memory(ours.pid)


def stalls(work: Path) -> Rows:
    """Time a page while 1,000 clients send half a header, or never read their download."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    wheel = make_wheel(work, "big", "1", [os.urandom(MB)] * 50)
    download = f"GET /-/files/{files.sha256(wheel)}/{wheel.name} HTTP/1.1\r\nHost: index\r\n\r\n"
    with filled_index(work / "home", wheel, 20) as server, ExitStack() as connections:
        port, page = server.options.port, "/bench/simple/big/"
        idle = median(latency(port, page) for _ in range(500))
        for request in ("GET / HTTP/1.1\r\nHost: ind", download) * 500:
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.sendall(request.encode())
        times = [latency(port, page) for _ in range(500)]
        result = f"{median(times) * 1000:.1f} ms, at worst {max(times) * 1000:.0f} ms"
        yield "page beside 1,000 stalled connections", result
        yield "  its time / that on an idle index", f"{median(times) / idle:.2f}"
        yield "  peak memory", peak_memory(server.pid)


@contextmanager
def filled_index(root: Path, wheel: Path, count: int) -> Iterator[daemon.IndexProcess]:
    """Yield an index that lists one real upload under `count` names."""
    with serving(Home(root)) as (server, _):
        assert send(server, PackageFile.from_filename(str(wheel), None)) == 200
        store = Store(Home(root).index)
        record = store.record(wheel.name)
        assert record
        with store.changing("bench") as state:
            for version in map(str, range(2, count + 1)):
                state["loose"].append(name := f"big-{version}-py3-none-any.whl")
                alias = {**record, "filename": name, "version": version}
                store.write_json(store.record_path(name), alias)
        yield server


@contextmanager
def listening(argv: list[str], port: int) -> Iterator[int]:
    with background(argv) as pid:
        retries = ["--retry", "30", "--retry-delay", "1", "--retry-connrefused"]
        process.run(["curl", "-sS", *retries, f"http://127.0.0.1:{port}/health"])
        yield pid


def latency(port: int, path: str) -> float:
    connection, began = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
    connection.request("GET", path)
    answer = connection.getresponse()
    assert answer.status == 200 and b"big-20-" in answer.read()
    connection.close()
    return time.perf_counter() - began


def fetch(url: str, streams: int) -> float:
    began = time.perf_counter()
    curls = [subprocess.Popen(["curl", "-fsS", "-o", os.devnull, url]) for _ in range(streams)]
    assert {curl.wait() for curl in curls} == {0}
    return time.perf_counter() - began
