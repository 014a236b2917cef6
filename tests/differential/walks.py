"""Seeded walks through runs of nvcc and ptxas. Each run differs from the last in one thing, so a
result that is kept without that thing is served where it is wrong."""

import os
import random
import shlex
from pathlib import Path

from harness.files import overwrite_keeping_mtime, point
from harness.programs import QUICK
from harness.sources import EMPTY_PTX, kernel

# What a user changes without meaning to change the code. Half of all steps change one of these.
NAMES = {
    "folder": ["tmpaaaaaaaa", "tmpbbbbbbbb", "tmpcccccccc", "tmpdddddddddd", "my project"],
    "source": ["{stem}", "{stem}", "{folder}/{stem}", "../{name}/{stem}"],
    "stem": ["kernel", "tmpxxxxxx", "tmpyyyyyy"],
    "output": ["out", "{folder}/out", "tmpoooooo.out", "tmppppppp.out"],
    "RANK": [None, 1],
    "TMPDIR": ["{root}/scratch", "{root}/tmpssssssss", "{root}/scratch-link"],
    "touched": range(3),
}

HASH = "constexpr int hash(const char *s) { return *s ? (hash(s + 1) * 31 + *s) % 9973 : 0; }\n"
DEVICE = "__attribute__((device)) "
# Each is what opens a source, and an expression that it makes valid.
OPENINGS = [
    ("", "1"),
    ("#include <n.h>\n", "N"),
    ('#include "beside.h"\n', "BESIDE"),
    ("#include <current/linked.h>\n", "LINKED"),
    ("#if __has_include(<sometimes.h>)\n#define HAS 1\n#else\n#define HAS 0\n#endif\n", "HAS"),
    ("#ifndef OPTION\n#define OPTION 0\n#endif\n", "OPTION"),
    (HASH + "constexpr int name = hash(__FILE__);\n", "name"),
    (HASH + "constexpr int name = hash(__BASE_FILE__);\n", "name"),
    (HASH + "constexpr int name = hash(__builtin_FILE());\n", "name"),
    (HASH + "#define JOIN(a, b) a##b\nconstexpr int name = hash(JOIN(__FI, LE__));\n", "name"),
    ("", "sizeof __FILE__"),
    ("", "__DATE__[10]"),
    (f"namespace {{ {DEVICE} int hidden; }}\n", "hidden++"),
    (f"static {DEVICE} __attribute__((noinline)) int own(float f) {{ return f; }}\n", "own(x[1])"),
    ('#pragma message("in " __FILE__)\n', "2"),
    ("#warning take care\n", "3"),
    ('#pragma GCC dependency "../stamp"\n', "4"),
    ("#include <absent.h>\n", "5"),
]
NVCC = {
    "opening": OPENINGS,
    "body": ["*x = {};", "int unused; *x = {};", "*x = x[1] / ({} + 0.5f) * x[2] + x[3];"],
    "phase": ["-ptx"] * 4 + ["-cubin"] * 4 + ["-fatbin", "-ptx -rdc=true", "-c", "-dc"],
    "includes": ["-I../near -I../far -I..", "-I../far -I../near -I..", "-I{root}/far -I{root}"],
    "option": [
        *["", "", "", "-lineinfo", "-G", "-g", "-DOPTION=1", "-DOPTION=2", "--use_fast_math"],
        *["-Xptxas -v", "-MD -MF deps", "-std=c++20", "-Xcompiler -Werror", "-w"],
    ],
    "NVCC_APPEND_FLAGS": [None, None, "-DOPTION=7"],
    "CPATH": [None, None, "{root}/extra"],
    "LANG": ["C", "C.UTF-8"],
    "SOURCE_DATE_EPOCH": [None, 0, 10**9],
    "near": [None, 1, 2],
    "far": [3, 4],
    "beside": [5, 6],
    "link": ["one", "two"],
    "sometimes": [False, True],
    "stamp": [0, 2 * 10**9],
}

PTX_BODIES = [
    "ret;",
    ".reg .b32 r; .reg .b64 p; ld.param.u64 p, [x]; mov.u32 r, 7; st.u32 [p], r; ret;",
    ".reg .f32 f; .reg .b64 p; ld.param.u64 p, [x]; ld.f32 f, [p]; div.rn.f32 f, f, f; "
    "st.f32 [p], f; ret;",
    "no.such.instruction;",
]
PTXAS = {
    "body": PTX_BODIES,
    "file": [None, "{root}/stamp", "{root}/far/n.h", "beside.h", "{folder}/beside.h"],
    "option": [
        *["", "", "-lineinfo", "-lineinfo", "-v", "-O0", "-g", "-c"],
        *["-maxrregcount=16", "--fmad=false", "--warn-on-spills -v"],
    ],
    "arch": ["sm_90", "sm_90a"],
    "far": [3, 4],
    "beside": [5, 66],
    "stamp": [0, 2 * 10**9],
}


def put(path, text):
    """An edit keeps the file's time, as a careless cache would wish."""
    if text is None:
        path.unlink(missing_ok=True)
    elif not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    elif path.read_text() != text:
        overwrite_keeping_mtime(path, text)


class Walk:
    """`step` changes the files under `root`, and sets `folder`, `variables` and `arguments`."""

    def __init__(self, seed, root, program):
        self.random, self.root, self.program = random.Random(seed), Path(root), program
        self.own = NVCC if program == "nvcc" else PTXAS
        self.choices = NAMES | self.own
        self.state = {key: self.random.choice(values) for key, values in self.choices.items()}
        for name in "scratch", "tmpssssssss":
            (self.root / name).mkdir(parents=True)
        point(self.root / "scratch-link", "scratch")
        for number, name in enumerate(["one", "two"]):
            put(self.root / name / "linked.h", f"#define LINKED {number}\n")
        put(self.root / "extra/sometimes.h", "")
        put(self.root / "stamp", "made by a generator\n")

    def step(self):
        key = self.random.choice(list(self.random.choice([NAMES, self.own])))
        self.state[key] = self.random.choice(self.choices[key])
        state = self.state
        self.folder = self.root / state["folder"]
        self.variables = {key: self._spell(state[key]) for key in state if key.isupper()}
        put(self.root / "far/n.h", f"#define N {state['far']}\n")
        put(self.folder / "beside.h", f"#define BESIDE {state['beside']}\n")
        os.utime(self.root / "stamp", (state["stamp"],) * 2)
        suffix, text, options = self._nvcc() if self.program == "nvcc" else self._ptxas()
        source = self._spell(state["source"]) + suffix
        put(self.folder / source, text)
        os.utime(self.folder / source, (10**9 + state["touched"],) * 2)
        self.arguments = [*options, source, "-o", self._spell(state["output"])]

    def _spell(self, form):
        names = {"root": self.root, "folder": self.folder, "name": self.folder.name}
        return form.format(**names, stem=self.state["stem"]) if isinstance(form, str) else form

    def _nvcc(self):
        state = self.state
        put(self.root / "near/n.h", state["near"] and f"#define N {state['near']}\n")
        put(self.root / "far/sometimes.h", "// here\n" if state["sometimes"] else None)
        point(self.root / "current", state["link"])
        opening, value = state["opening"]
        words = shlex.split(self._spell(f"{state['phase']} {state['includes']} {state['option']}"))
        rest = QUICK[1:2] if state["phase"] in ("-c", "-dc") else QUICK[1:]
        rest += ("-no-compress",) if "-G" in words else ()  # it would hide a process id
        return ".cu", kernel(state["body"].format(value), before=opening), [*words, *rest]

    def _ptxas(self):
        state = self.state
        named = f'.file 1 "{self._spell(state["file"])}"\n' if state["file"] else ""
        body = (".loc 1 1 0\n" if named else "") + state["body"]
        text = f"{EMPTY_PTX}{named}.visible .entry k(.param .u64 x) {{\n{body}\n}}\n"
        return ".ptx", text, [*state["option"].split(), f"-arch={state['arch']}"]
