"""What the fleet cache gives a node, and what a fleet asks of its store. It needs no GPU.

    CUPJ_BUILD=TREE PYTHONPATH=tests python3 tests/bench/fleet.py

All daemons and a real Redis or Valkey run on this machine, over loopback.
"""

import statistics
import tempfile
import time
from contextlib import ExitStack, redirect_stderr
from io import StringIO
from pathlib import Path

from figures import CUB
from harness.daemon import Daemon
from harness.store import Store, wait_for

ROUNDS = 3
COUNTS = "total_commands_processed", "total_net_input_bytes", "total_net_output_bytes"


def kernel(number: int) -> str:
    return CUB.replace("NUMBER", str(number))


def start_nodes(stack: ExitStack, store: Store, count: int) -> list[Daemon]:
    """With no precompiled headers, so that every compile takes as long."""
    nodes = [stack.enter_context(Daemon(*store.flags(), "--pch-size", 0)) for _ in range(count)]
    for node in nodes:
        wait_for(node, state="ok")
    return nodes


def seconds_for(node: Daemon, source: str, tier: str) -> float:
    with node.connect() as connection:
        start = time.perf_counter()
        reply = connection.build(source, raw=True)
        seconds = time.perf_counter() - start
    assert reply["cache"] == tier
    return seconds


def remote_hit(store: Store) -> str:
    with ExitStack() as stack:
        first, second = start_nodes(stack, store, 2)
        compiles, hits = [], []
        for number in range(ROUNDS):
            compiles.append(seconds_for(first, kernel(number), "miss"))
            wait_for(first, uploads=number + 1)
            hits.append(seconds_for(second, kernel(number), "remote"))
    ratios = sorted(compiled / hit for compiled, hit in zip(compiles, hits, strict=True))
    return (
        f"A remote hit on the CUB kernel: {statistics.median(hits) * 1000:.2f} ms against "
        f"{statistics.median(compiles):.2f} s to compile, {statistics.median(ratios):.0f}x faster "
        f"({ratios[0]:.0f} to {ratios[-1]:.0f})."
    )


def load_on(store: Store, count: int) -> str:
    """All nodes ask for each kernel at the same moment, which is the worst case for the store."""
    with ExitStack() as stack:
        nodes = start_nodes(stack, store, count)
        connections = [stack.enter_context(node.connect()) for node in nodes]
        before = store.counts()
        for number in range(ROUNDS):
            for connection in connections:
                connection.send_build(kernel(100 * count + number), raw=True)
            [image] = {connection.reply().image for connection in connections}
        after = store.counts()
        compiles = sum(node.stats()["compiles"] for node in nodes) / ROUNDS
    commands, received, sent = ((after[name] - before[name]) / ROUNDS for name in COUNTS)
    figures = f"{compiles:g} | {commands:.0f} | {received / 1000:.0f} KB | {sent / 1000:.0f} KB"
    return f"| {count} | {len(image) / 1000:.0f} KB | {figures} |"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        with redirect_stderr(StringIO()):  # the daemons' logs
            hit = remote_hit(store)
            rows = [load_on(store, count) for count in (2, 8, 32)]
        print(hit, "\n\nFor each kernel:\n")
        print("| Daemons | Cubin | Compiles | Commands | To the store | From it |")
        print("|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
