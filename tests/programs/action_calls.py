"""Makes libcupj's calls on one action at a time. The argument is the library.

Each line of input is a JSON list: the end of a function's name, and its arguments. Each line of
output is what that returned. The characters of a key or an output are its bytes.
"""

import ctypes
import json
import os
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p

cupj = ctypes.CDLL(sys.argv[1])
for name in "client_new", "action_new", "action_output":
    getattr(cupj, f"cupj_{name}").restype = c_void_p
for name in "status_name", "action_output_name", "action_cache", "action_message":
    getattr(cupj, f"cupj_{name}").restype = c_char_p

client, action, holding = c_void_p(cupj.cupj_client_new(None)), c_void_p(), []
test = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p)(lambda _, text: text.decode() in holding)


def call(name, *arguments):
    texts = [os.fsencode(each) if isinstance(each, str) else each for each in arguments]
    return getattr(cupj, f"cupj_action_{name}")(action, *texts)


def output(name):
    size = c_size_t()
    data = call("output", name, ctypes.byref(size))
    return data and ctypes.string_at(data, size.value).decode("latin-1")


def run(name, *arguments):
    if name in ("new", "free"):
        call("free")
        action.value = arguments and cupj.cupj_action_new(client, arguments[0].encode(), None) or 0
    elif name in ("add_key", "add_output"):
        data = arguments[-1].encode("latin-1")
        call(name, *arguments[:-1], data, c_size_t(len(data)))
    elif name == "be_impatient":
        cupj.cupj_client_set_patience(client, 200)
        cupj.cupj_client_set_backoff(client, 10**6)
    elif name == "fork":
        if os.fork() == 0:
            os._exit(len(os.read(0, 1)))  # at the end of the input
    elif name == "set_test":
        holding[:] = arguments[0]
        call(name, test, None)
    elif name in ("lookup", "store"):
        return cupj.cupj_status_name(call(name, *arguments or [-1])).decode()
    elif name in ("cache", "message"):
        return call(name).decode(errors="replace")
    elif name == "output":
        return output(*arguments)
    elif name == "outputs":
        names = (call("output_name", c_size_t(n)) for n in range(100))
        return {each.decode(): output(each) for each in names if each is not None}
    else:
        call(name, *arguments)
    return None


for line in sys.stdin:
    print(json.dumps(run(*json.loads(line))), flush=True)
