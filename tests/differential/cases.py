"""Seeded compiles that vary in all that cupj must not get wrong."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

from differential import sweeps
from harness.sources import BULK

# The same in each folder that a compile may run in, but for the numbers.
FILES = {
    "beside.h": "#define BESIDE {number}\n",
    "sub/beside.h": "#define BESIDE 7{number}\n",
    "near/n.h": "#define N {number}\n",
    "far/n.h": "#define N 5{number}\n",
    "far/only_far.h": "#define ONLY_FAR {number}\n",
    "near/once.h": "#pragma once\nstruct Once {{ int x[{number}]; }};\n",
    "near/twice.h": '#include "once.h"\n',
    "near/warns.h": "inline __device__ void warns() {{ int unused; }}\n",
    "near/big.h": "#pragma once\n#define BIG {number}\n#define LEN sizeof(__FILE__)\n"
    "#define LINE __LINE__\n"
    "template <class T> __device__ int pick(T) {{ return 1; }}\n"
    + BULK.replace("{", "{{").replace("}", "}}"),
}

# Each is what opens a source, and an expression that it makes valid.
OPENINGS = [
    ("", "1"),
    ("// a comment\n\n", "__LINE__"),
    ('#include "beside.h"\n', "BESIDE"),
    ("#include <n.h>\n", "N"),
    ("#include <only_far.h>\n", "ONLY_FAR"),
    ('#include "../above.h"\n', "ABOVE"),
    ("#include <warns.h>\n", "2"),
    ("#include <once.h>\n#include <twice.h>\n", "sizeof(Once)"),
    ('#include "memory.h"\n', "MEMORY"),
    ("#if __has_include(<sometimes.h>)\n#define HAS 1\n#else\n#define HAS 0\n#endif\n", "HAS"),
    ("#include <absent.h>\n", "3"),
]
BIG_OPENINGS = [
    ("#include <big.h>\n", "BIG + bulk_7(LEN)"),
    ("/* two\n   lines */\n#include <big.h>\n", "LINE + pick(1.0)"),
    ("#include <big.h>\n\n\n#if LINE > 3\n#include <n.h>\n#else\n#define N 0\n#endif\n", "N"),
    ("#include <big.h>\n#if LINE > 3\n#include <n.h>\n#else\n#define N 0\n#endif\n", "N"),
]

BODIES = [
    "*p = VALUE;",
    "*p = VALUE + sizeof __FILE__;",
    "assert(*p != VALUE);",
    "int unused; *p = VALUE;",
    "for (int i = 0; i < *p; i++) p[i] += helper(p[i + 1] * VALUE) + helper(i);",
    "*p = sqrtf(*p) / (VALUE + 0.5f) * p[1] + p[2];",
    "*p = VALUE + hidden++ + OPTION;",
]
WRONG_BODIES = [
    "*p = undeclared;",
    'asm volatile("no.such.instruction;");',
    "extern __device__ int elsewhere(); *p = elsewhere();",
]

SOURCE = """{opening}#ifndef OPTION
#define OPTION 0
#endif
extern "C" __global__ void first() {{}}
static __device__ int hidden;
__device__ int helper(int x) {{ for (int i = 0; i < x; i++) x ^= x >> i; return x + hidden; }}
template <int I> __global__ void numbered(int *p) {{ *p = I; }}
extern "C" __global__ void kernel(int *p) {{ {body} }}
"""

# Each row has the spellings of one option. Some releases refuse some, which is compared too.
OPTIONS = [
    ["-G", "--device-debug", "-G ", " -G"],
    ["-lineinfo", "--generate-line-info", "-lineinfo\t"],
    ["-dlto", "--dlink-time-opt", "-dlto "],
    ["-rdc=true", "-dc", ["--relocatable-device-code", "true"]],
    ["-DOPTION=1", ["-D", "OPTION=2"], "--define-macro=OPTION=3", "-UOPTION"],
    ["--use_fast_math", "-ftz=true", "--fmad=false", "--prec-div=false"],
    ["-std=c++14", "--std=c++17", "-std=c++20"],
    ["-Ofc=mid", "--Ofast-compile=max", "-Ofc=min"],
    ["--maxrregcount=8", "-maxrregcount=32"],
    ["-Xptxas=-O1", ["-Xptxas", "-v"], "--ptxas-options=--warn-on-spills"],
    ["-w", "--diag-suppress=177", "-default-device", "--restrict", "--extra-device-vectorization"],
    ["--brief-diagnostics=true", "--no-display-error-number", "--diag-error=177"],
    ["--pre-include=beside.h", ["-include", "n.h"]],
    ["-optix-ir", "--enable-tile", "--no-cache", "--frandom-seed=7", "--no-such-option"],
]
ARCHS = ["-arch=sm_90", "--gpu-architecture=sm_80", ["-arch", "compute_80"], "-arch=sm_90a"]


@dataclass
class Case:
    folder: str
    name: str
    source: str
    headers: dict
    options: list
    names: list

    def calls(self):
        """As tests/programs/nvrtc_calls.py takes them."""
        calls = [["create", self.source, self.name, self.headers]]
        calls += [["add_name", each] for each in self.names]
        calls += [["compile", self.options], ["outputs"]]
        return ["in", self.folder, calls + [["lowered", each] for each in self.names]]


def lay_out(root: Path):
    """Writes the headers. Returns the folders to run in: two, a twin of one, and a link."""
    (root / "above.h").write_text("#define ABOVE 9\n")
    for folder, number in ("one", 1), ("other", 2), ("twin", 1):
        for name, text in FILES.items():
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (root / folder / name).write_text(text.format(number=number))
        for name, text in sweeps.HEADERS.items():
            (root / folder / name).write_text(text)
    (root / "other/near/sometimes.h").touch()
    (root / "link").symlink_to("one")
    return [str(root / each) for each in ("one", "other", "twin", "link")]


class Generator:
    def __init__(self, seed, folders):
        self.chance = random.Random(seed)
        self.folders = folders

    def source(self, opening):
        text, value = opening
        body = self.chance.choice(BODIES * 3 + WRONG_BODIES)
        return SOURCE.format(opening=text, body=body.replace("VALUE", value))

    def name(self):
        random_folder = "tmp" + "".join(self.chance.choices("abc", k=self.chance.choice([6, 8])))
        names = ["k.cu", "sub/k.cu", "./k.cu", "", "/x/a/k.cu", "/x/bbbbbb/k.cu"]
        names += [f"{self.chance.choice(self.folders)}/k.cu", *[f"/tmp/{random_folder}/k.cu"] * 3]
        return self.chance.choice(names)

    def options(self):
        choice, absolute = self.chance.choice, self.chance.choice(self.folders)
        chosen = [choice(row) for row in self.chance.sample(OPTIONS, choice([0, 0, 1, 1, 2, 3]))]
        chosen += [choice(ARCHS), choice(["-I.", f"-I{absolute}"])]
        chosen += [choice(["-Inear", ["-I", "./near/"], f"--include-path={absolute}/near"])]
        chosen += [choice(["-Ifar", "-I=../one/far", f"-I{absolute}/far"])]
        self.chance.shuffle(chosen)
        return [word for each in chosen for word in ([each] if isinstance(each, str) else each)]

    def headers(self, folder):
        headers = {"memory.h": f"#define MEMORY {self.chance.randrange(2)}\n"}
        if self.chance.random() < 0.3:
            name = self.chance.choice(["once.h", "near/once.h", f"{folder}/near/once.h"])
            headers[name] = Path(folder, "near/once.h").read_text()
        if self.chance.random() < 0.2:
            headers[f"{folder}/memory.h"] = "#undef MEMORY\n#define MEMORY 2\n"
            headers["memory.h"] = (
                f'#pragma once\n{headers["memory.h"]}#include "{folder}/memory.h"\n'
            )
        return headers

    def family(self):
        """A compile, and some that differ from it in one thing, and so could get its result or its
        precompiled header."""
        choice = self.chance.choice
        openings = choice([OPENINGS, OPENINGS, BIG_OPENINGS])
        folder, opening = choice(self.folders), choice(openings)
        names = choice(
            [[], ["kernel"], ["numbered<3>", "&hidden", "numbered<1 + 2>"]] * 4 + [["no"]]
        )
        first = Case(
            folder, self.name(), self.source(opening), self.headers(folder), self.options(), names
        )
        changes = [
            {"folder": choice(self.folders)},
            {"name": self.name()},
            {"name": first.name.replace("/tmp/tmp", "/tmp/pmt")},
            {"source": self.source(opening)},
            {"source": self.source(choice(openings))},
            {"options": self.options()},
            {"headers": self.headers(folder)},
        ]
        return [first, *(replace(first, **change) for change in self.chance.sample(changes, 3))]

    def sweep(self):
        """Compiles that differ in their macros, as an autotuner's do."""
        sweep, folder = sweeps.Sweep(self.chance), self.chance.choice(self.folders)
        name, options = self.name(), self.options()
        for _ in range(10):
            source, macros = sweep.member()
            name = sweep.sometimes(0.05, self.name(), name)
            yield Case(folder, name, source, {}, [*macros, *options], [])

    def cases(self, count):
        """The sweeps come first, while the daemon is still eager to precompile."""
        cases = []
        while len(cases) < count:
            cases += self.sweep() if len(cases) < count / 2 else self.family()
        return cases[:count]
