"""Builds and runs of ptxas go on while processes are killed or stopped, and files are removed.

$CUPJ_CHAOS_SECONDS says for how long, and $CUPJ_RANDOM chooses the builds and the blows."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import processes, toolkits
from harness.paths import CUPJ_CLIENT
from harness.preload import sanitizer_variables
from harness.programs import signal_group
from harness.sources import BULK, holds, ptx_holding, stored_number, storing

SECONDS = float(os.environ.get("CUPJ_CHAOS_SECONDS", 25))
SEED = os.environ.get("CUPJ_RANDOM", "1")
WORKERS, CLIENTS, JOB_TIMEOUT = 2, 5, 8

# Each build stores VALUE + OFFSET, but for the broken one.
SOURCES = {
    "small.cu": storing("VALUE + OFFSET", before='#include "value.h"'),
    "bulky.cu": storing("VALUE + OFFSET", before='#include "bulk.h"\n#include "value.h"'),
    "caller.cu": '#include "value.h"\n__device__ int f();\n__global__ void g(int *p) { *p = f(); }',
    "callee.cu": storing("VALUE + OFFSET", '#include "value.h"\n__device__ int f() { return 1; }'),
    "broken.cu": '#include "value.h"\nnonsense',
}
BUILDS = [["small.cu"], ["small.cu"], ["bulky.cu"], ["caller.cu", "callee.cu"], ["broken.cu"]]
SERVICE_ERRORS = {"timeout", "worker_died", "busy", "unavailable", "no_daemon"}


class Chaos:
    def __init__(self, daemon, cache):
        self.daemon, self.cache = daemon, cache
        self.chance = random.Random(SEED)
        self.clients = set()
        self.over = threading.Event()
        self.blows = Counter()

    def run_client(self, folder, *arguments):
        """What it printed and what it said, or None if it was killed."""
        command = [CUPJ_CLIENT, "--socket", self.daemon.socket, *arguments]
        environment = processes.clean_environment(CUPJ_DEBUG=1, **sanitizer_variables())
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options = {"cwd": folder, "env": environment if "run" in arguments else None}
        with subprocess.Popen(command, start_new_session=True, **options, **pipes) as client:
            self.clients.add(client)
            try:
                printed, said = client.communicate(timeout=processes.PATIENCE_SECONDS)
            finally:
                self.clients.remove(client)
                with suppress(ProcessLookupError):
                    signal_group(client)
        if client.returncode == -signal.SIGKILL:
            return None
        processes.assert_no_sanitizer_report(said)
        return printed, said

    def assemble(self, folder, chance):
        """One run of ptxas, which must succeed whatever becomes of the daemon."""
        number = chance.randrange(chance.choice([5, 10**6]))
        (folder / "k.ptx").write_text(ptx_holding(number))
        (folder / "image").unlink(missing_ok=True)
        words = toolkits.ptxas_program(), "-arch=sm_90", "k.ptx", "-o", "image"
        if not (outputs := self.run_client(folder, "run", "--", *words)):
            return "killed"
        assert holds((folder / "image").read_bytes(), number), outputs
        return "ptxas served" if "by the daemon" in outputs[1] else "ptxas run"

    def build(self, folder, chance):
        """One build. Returns how it ended, which must be rightly or with a clear error."""
        value, files = chance.randrange(1, 4), chance.choice(BUILDS)
        offset = 10 * chance.randrange(chance.choice([3, 10**6]))
        (folder / "value.h").write_text(f"#define VALUE {value}\n")
        (folder / "image").unlink(missing_ok=True)
        words = "--arch", "sm_90", "--emit", "ptx", f"-DOFFSET={offset}", "-o", "image"
        if not (outputs := self.run_client(folder, "build", *files, "--json", *words)):
            return "killed"
        reply = json.loads(outputs[0])
        if reply["ok"]:
            assert files != ["broken.cu"]
            assert stored_number((folder / "image").read_text()) == value + offset
            return reply["cache"]
        code = reply["error"]["code"]
        assert reply["error"]["message"] and "sent nonsense" not in reply["error"]["message"]
        assert code in SERVICE_ERRORS or (code, files) == ("compile_failed", ["broken.cu"]), reply
        return code

    def keep_building(self, folder):
        folder.mkdir()
        for name, text in {**SOURCES, "bulk.h": BULK}.items():
            (folder / name).write_text(text)
        chance, endings = random.Random(SEED + folder.name), Counter()
        while not self.over.is_set():
            ending = chance.choice([self.build, self.assemble])(folder, chance)
            endings[ending] += 1
            self.over.wait(0.1 if ending in SERVICE_ERRORS else 0)
        return endings

    def strike(self, pids, may_stay_stopped):
        def send(number):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

        if not pids:
            return
        pid, blow = self.chance.choice(sorted(pids)), self.chance.random()
        send(signal.SIGKILL if blow < 0.4 else signal.SIGSTOP)
        if blow >= 0.4 and not (may_stay_stopped and blow > 0.9):
            threading.Timer(2 * self.chance.random() ** 2, send, [signal.SIGCONT]).start()

    def client(self):
        self.strike([client.pid for client in list(self.clients)], may_stay_stopped=False)

    def worker(self):
        servers = processes.children(self.daemon.pid)
        self.strike([pid for each in servers for pid in processes.children(each)], True)

    def fork_server(self):
        self.strike(processes.children(self.daemon.pid), may_stay_stopped=True)

    def socket(self):
        self.daemon.socket.unlink(missing_ok=True)

    def disk_cache(self):
        shutil.rmtree(self.cache, ignore_errors=True)

    def sigterm(self):
        self.daemon.restart()  # which checks the exit status and the sanitizers

    def deal_a_blow(self):
        weights = {"client": 12, "worker": 8, "fork_server": 1, "socket": 1, "disk_cache": 2}
        weights["sigterm"] = 1
        [name] = self.chance.choices(list(weights), list(weights.values()))
        self.blows[name] += 1
        getattr(self, name)()

    def watch_for(self, seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            with suppress(FileNotFoundError, ConnectionError):
                assert self.daemon.stats()["workers"]["busy"] <= WORKERS
            time.sleep(0.02)


def test_every_request_ends_rightly_or_in_a_clear_error(start_daemon, tmp_path):
    flags = "--workers", WORKERS, "--job-timeout", JOB_TIMEOUT, "--memory-size", "300K"
    chaos = Chaos(start_daemon(*flags, "--cache-dir", tmp_path / "cache"), tmp_path / "cache")
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(chaos.keep_building, tmp_path / f"c{n}") for n in range(CLIENTS)]
        try:
            until = time.monotonic() + SECONDS
            while time.monotonic() < until and not any(client.done() for client in clients):
                chaos.watch_for(0.4 * chaos.chance.random())
                chaos.deal_a_blow()
        finally:
            chaos.over.set()
        endings = sum((client.result() for client in clients), Counter())
    print(chaos.blows, endings)
    assert endings["miss"] and endings["ptxas served"]

    chance = random.Random(SEED)
    processes.wait_until(
        lambda: chaos.build(tmp_path / "c0", chance) not in SERVICE_ERRORS, "it has recovered"
    )
