"""Builds a template kernel over the bare socket, with the standard library alone.

python3 socket_client.py scale.cubin
"""

import base64
import json
import os
import socket
import sys
from pathlib import Path
from typing import Any

SOURCE = """
template <typename T> __global__ void scale(T *x, T factor) { x[threadIdx.x] *= factor; }
"""


def call(request: dict[str, Any]) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ.get("CUPJ_SOCKET", "/run/cupj/cupj.sock"))
        connection.sendall(json.dumps(request).encode() + b"\n")
        return json.loads(connection.makefile("rb").readline())


def main(output: str = "scale.cubin") -> None:
    source = {"name": "scale.cu", "data": SOURCE, "names": ["scale<float>"]}
    reply = call({"id": 1, "op": "build", "arch": "sm_90", "inputs": [source]})
    if not reply["ok"]:
        sys.exit(reply.get("log", "") + reply["error"]["message"])
    Path(output).write_bytes(base64.b64decode(reply["images"][0]["data"]["base64"]))
    print(f"{output}: {reply['cache']}; the kernel is {reply['names']['scale<float>']}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
