"""The preload runs this as each Python starts, so it imports nothing until the job imports a
framework. It then loads that framework's hooks from the package beside it."""

import sys

# A framework's package, and the kind of its results.
KINDS = {"triton": "triton", "torch": "inductor", "jax": "jax"}
FOLDER = sys._getframe().f_code.co_filename.rpartition("/")[0]


def load_hooks(kind: str) -> None:
    import importlib.machinery
    import importlib.util
    import os

    if kind in os.environ.get("CUPJ_SKIP", "").replace(",", " ").split():
        return
    if "_cupj" not in sys.modules:
        spec = importlib.machinery.ModuleSpec("_cupj", None)
        spec.submodule_search_locations = [f"{FOLDER}/_cupj"]
        sys.modules["_cupj"] = importlib.util.module_from_spec(spec)
    # A package manager would not remove the compiled files.
    usual, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        importlib.import_module(f"_cupj.{kind}")
    finally:
        sys.dont_write_bytecode = usual


class CupjWatcher:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in KINDS:
            try:
                load_hooks(KINDS.pop(name))
            except Exception as error:
                print(f"cupj: {name} is not served: {error!r}", file=sys.stderr)


sys.meta_path.insert(0, CupjWatcher)
sys.builtin_module_names = tuple(n for n in sys.builtin_module_names if n != "sitecustomize")
