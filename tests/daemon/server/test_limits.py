"""Each limit: a request at it is served, and one past it is refused with the limit's name."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import jobs, processes, users
from harness.daemon import Daemon
from harness.paths import CUPJD
from harness.sources import EMPTY_PTX, SIMPLE, new_kernel, source
from harness.wire import FILE, NO_TRUST, STAMP, encode

MIB = 1 << 20
LIMITS = {
    "line_bytes": 16 * MIB,
    "request_bytes": 512 * MIB,
    "nesting": 16,
    "json_values": 65_536,
    "inputs": 1_024,
    "headers": 8_192,
    "archs": 32,
    "file_bytes": 64 * MIB,
    "served_bytes": 256 * MIB,
    "served_paths": 65_536,
    "result_bytes": 512 * MIB,
    "buffered_bytes": 1024 * MIB,
    "queue": 4_096,
    "program_runs": 4_096,
    "text_bytes": 4_096,
    "job_timeout": 600,
    "user_toolkits": 16,
    "user_toolkit_bytes": 384 * MIB,
}


@pytest.fixture(scope="module")
def daemon():
    """Its own, since these requests would push other tests' results out of memory."""
    with Daemon() as own:
        yield own


def assert_refused(reply, limit, code="too_large"):
    assert f"limit {limit}" in reply.expect(code).explanation


def assert_edge(limit, attempt, at_it="ok"):
    attempt(LIMITS[limit]).expect(at_it)
    assert_refused(attempt(LIMITS[limit] + 1), limit)


def build_line(blob_size):
    """The line of a build whose one input follows as a raw blob."""
    inputs = [{"type": "ptx", "data": {"bytes": blob_size}}]
    return encode({"id": 1, "op": "build", "arch": "sm_90", "inputs": inputs})


def send_padded_ptx(connection, size):
    """Any number of NULs may end PTX."""
    connection.send_bytes(EMPTY_PTX.encode())
    connection.send_bytes(bytes(size - len(EMPTY_PTX)))


def looking_for(paths):
    return "".join(f'#if __has_include("{path}")\n#endif\n' for path in paths) + new_kernel()


def sparse_file(path, size):
    path.touch()
    os.truncate(path, size)
    return path


def test_ping_lists_the_documented_limits(daemon):
    assert LIMITS.items() <= daemon.call("ping")["limits"].items()


def test_a_line_may_have_line_bytes_and_no_more(connection):
    def ping_of(size):
        connection.send_bytes(b'{"id":1,"op":"ping"}'.ljust(size) + b"\n")
        return connection.reply()

    assert_edge("line_bytes", ping_of)


def test_a_request_may_have_request_bytes_and_more_is_refused_before_it_is_sent(connection):
    room = LIMITS["request_bytes"] - len(build_line(LIMITS["request_bytes"]).rstrip())
    connection.send_bytes(build_line(room))
    send_padded_ptx(connection, room)
    connection.reply().expect("ok")
    connection.send_bytes(build_line(room + 1))
    assert_refused(connection.reply(), "request_bytes")


def test_json_is_read_to_the_depth_of_nesting_and_no_deeper(connection):
    def ping_of(depth):
        lists = depth - 1
        connection.send_bytes(b'{"id":1,"op":"ping","x":%s%s}\n' % (b"[" * lists, b"]" * lists))
        return connection.reply()

    assert_edge("nesting", ping_of, at_it="bad_request")  # no op has so deep a field


def test_a_line_is_read_up_to_json_values_and_no_further(connection):
    besides_the_items = 4  # the object, its id and op, and the list
    assert_edge(
        "json_values",
        lambda count: connection.call("ping", x=[0] * (count - besides_the_items)),
        at_it="bad_request",  # ping has no such field
    )


def test_a_request_may_have_1024_inputs_and_no_more(daemon, nvrtc):
    empty = nvrtc.relocatable("")
    assert_edge("inputs", lambda count: daemon.attempt(*[empty] * count))


def test_a_request_may_have_8192_headers_and_no_more(daemon):
    def build_with(count):
        return daemon.attempt(source(SIMPLE, headers={f"{n}.h": "" for n in range(count)}))

    assert_edge("headers", build_with)


def test_a_request_may_have_32_architectures_and_no_more(daemon):
    assert_edge("archs", lambda count: daemon.attempt(SIMPLE, arch=["sm_90"] * count))


def test_a_served_file_may_have_file_bytes_and_no_more(cli):
    def build_with(size):
        header = sparse_file(cli.folder / "large.h", size)
        return cli.build(cli.write("kernel.cu", looking_for([header])))

    assert_edge("file_bytes", build_with)


def test_a_compile_may_be_served_served_bytes_of_files_and_paths_and_no_more(cli):
    def build_with(total):
        paths = [cli.folder / f"{n}.h" for n in range(5)]
        contents = total - sum(len(str(path)) for path in paths)
        for path, size in zip(paths, [60 * MIB] * 4 + [contents - 240 * MIB], strict=True):
            sparse_file(path, size)
        return cli.build(cli.write("kernel.cu", looking_for(paths)))

    assert_edge("served_bytes", build_with)


def test_a_compile_may_try_served_paths_and_no_more(cli):
    def build_with(count):
        paths = (f"{cli.folder}/{n}.h" for n in range(count))
        return cli.build(cli.write("kernel.cu", looking_for(paths)))

    assert_edge("served_paths", build_with)


def test_a_user_may_hold_as_many_connections_as_ping_says_and_no_more(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as first, ExitStack() as others:
        limit = first.call("ping")["limits"]["connections"]
        processes.allow_descriptors(2 * limit)
        for _ in range(limit - 1):
            others.enter_context(daemon.connect()).call("ping").expect("ok")
        assert_refused(others.enter_context(daemon.connect()).reply(), "connections", "busy")


def test_a_user_may_have_buffered_bytes_under_way_and_no_more(daemon):
    def build_of(size):
        return daemon.attempt(EMPTY_PTX.encode().ljust(size, b"\0"))

    # A request costs a little more than its bytes, so this edge is found to a MiB.
    with daemon.connect() as one, daemon.connect() as two:
        for unfinished in one, two:
            unfinished.send_bytes(build_line(511 * MIB + 1))
            send_padded_ptx(unfinished, 511 * MIB)
        build_of(1 * MIB).expect("ok")
        assert_refused(build_of(3 * MIB), "buffered_bytes", "busy")
    processes.wait_until(lambda: build_of(3 * MIB)["ok"], "the room is given back")


def test_served_files_count_as_buffered_bytes(daemon, tmp_path):
    (tmp_path / "large.h").write_text("\n" * 6 * MIB)
    text = '#include "large.h"\n#if __has_include("gate.h")\n#endif' + new_kernel()
    ptx = EMPTY_PTX.encode().ljust(12 * MIB, b"\0")
    with daemon.connect() as one, daemon.connect() as two, daemon.connect() as compiling:
        for unfinished in one, two:
            unfinished.send_bytes(build_line(504 * MIB + 1))
            send_padded_ptx(unfinished, 504 * MIB)
        daemon.attempt(ptx).expect("ok")
        compiling.send_build(text, files=True, cwd=str(tmp_path))
        while b"gate.h" not in (ask := compiling.receive())["paths"]:
            compiling.answer(ask)
        assert_refused(daemon.attempt(ptx), "buffered_bytes", "busy")
        compiling.answer(ask)
        compiling.reply().expect("ok")
        daemon.attempt(ptx).expect("ok")


def test_a_user_may_have_4096_jobs_waiting_and_no_more(start_daemon):
    daemon = start_daemon("--workers", 1)
    with jobs.HungJob(daemon), daemon.connect() as connection:
        for _ in range(LIMITS["queue"]):
            connection.send_build(new_kernel())
        jobs.wait_for_queue(daemon, LIMITS["queue"])
        assert_refused(daemon.attempt(new_kernel()), "queue", "busy")


def start_program(connection, **fields):
    return connection.send("program", program="ptxas", command=b"", source=new_kernel(), **fields)


def program_ending(daemon, state, **report):
    with daemon.connect() as connection:
        start_program(connection)
        connection.report(connection.receive(), state, **report)
        return connection.reply()


def test_a_user_may_have_4096_programs_running_and_no_more(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as connection, daemon.connect() as other:
        for _ in range(LIMITS["program_runs"]):
            start_program(connection)
            assert connection.receive()["want"] == "run"
        other.call("tenant", secret=b"a secret makes no new room").expect("ok")
        start_program(other)
        assert_refused(other.reply(), "program_runs", "busy")
    processes.wait_until(lambda: daemon.stats()["connections"] == 1, "the runs have ended")
    program_ending(daemon, "not_kept").expect("ok")


def test_a_programs_name_and_reason_may_have_text_bytes_and_no_more(daemon, connection):
    assert_edge("text_bytes", lambda size: program_ending(daemon, "not_kept", reason="r" * size))
    start_program(connection, name="n" * (LIMITS["text_bytes"] + 1))
    assert_refused(connection.reply(), "text_bytes")


def test_a_program_may_name_no_more_files_than_a_compile(daemon):
    def reading(count, size):
        stamps = STAMP.pack(FILE, NO_TRUST, 1, 1, size, 1, 1) * count
        return program_ending(daemon, "done", paths=b"a\0" * count, stamps=stamps, outputs={})

    assert_refused(reading(LIMITS["served_paths"] + 1, 0), "served_paths")
    assert_refused(reading(1, LIMITS["file_bytes"] + 1), "file_bytes")
    assert_refused(reading(5, LIMITS["file_bytes"]), "served_bytes")


def test_a_program_that_never_ends_is_given_up_at_job_timeout(start_daemon):
    daemon = start_daemon("--job-timeout", 1)
    with daemon.connect() as connection:
        start_program(connection)
        connection.report(connection.receive(), "running")
        assert_refused(connection.reply(), "job_timeout", "timeout")


def test_an_image_past_result_bytes_is_refused(daemon):
    table = f".visible .global .b8 table[{LIMITS['result_bytes']}] = {{1}};"
    assert_refused(daemon.attempt(EMPTY_PTX + table), "result_bytes")


@pytest.mark.parametrize("memory_max, job_memory", [(2 << 30, 1 << 30), (None, 8 << 30)])
def test_a_jobs_default_memory_follows_the_daemons_own_limit(
    start_daemon, tmp_path, memory_max, job_memory
):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 2 * job_memory:
        pytest.skip("this machine has less memory than that")
    if "0::/" not in Path("/proc/self/cgroup").read_text():
        pytest.skip("no cgroup v2")
    (tmp_path / "memory.max").write_text(f"{memory_max or 'max'}\n")
    daemon = start_daemon(program=(*users.with_mount("--bind", tmp_path, "/sys/fs/cgroup"), CUPJD))
    assert daemon.call("ping")["limits"]["job_memory"] == job_memory
