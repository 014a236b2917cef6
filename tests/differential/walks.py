"""Seeded walks through runs of nvcc and ptxas. Each run differs from the last in one thing, so a
result that is kept without that thing is served where it is wrong."""

import os
import random
import shlex
from pathlib import Path

from harness.files import overwrite_keeping_mtime, point
from harness.programs import QUICK
from harness.sources import CHECK, EMPTY_PTX

# What a user changes without meaning to change the code. Half of all steps change one of these.
FOLDERS = ["tmpaaaaaaaa", "tmpbbbbbbbb", "tmpdddddddddd", "my project", "caf\u00e9", "a=b", "src"]
NAMES = {
    "folder": FOLDERS,
    # The source's: the current one, another, one that an option leads into, and a link to that.
    "place": ["{folder}"] * 2 + [f"{{root}}/{name}" for name in [*FOLDERS, "far/sub", "sub-link"]],
    "source": ["{place}/{stem}", "{place}/{stem}", "{relative}{stem}"] * 2 + ["{place}/./{stem}"],
    "stem": ["kernel", "kernel", "k-1", "tmpxxxxxx", "tmpyyyyyy"],
    "output": ["out", "{folder}/out", "{place}/out", "tmpoooooo.out", "tmppppppp.out"],
    "RANK": [None, 1],
    "TMPDIR": ["{root}/scratch", "{root}/tmpssssssss", "{root}/scratch-link"],
    "PATH": [
        "/usr/bin:/bin",
        "/bin",
        "{root}/one:/usr/bin:",
        "{place}:/bin",
        "{root}/bin:/bin",
    ],
    "touched": [5, 10**9, 10**9 + 1, 10**9 + 2],
}

HASH = "constexpr int hash(const char *s) { return *s ? (hash(s + 1) * 31 + *s) % 9973 : 0; }\n"
DEVICE = "__attribute__((device)) "
TAKER = 'extern "C" void TVMFFIBacktrace(const char *, int);\n'
INLINED = f"static inline {DEVICE} int inlined(float *x) {{ return x[4] * x[5]; }}\n"
# Each is what opens a source, and an expression that it makes valid.
OPENINGS = [
    ("", "1"),
    *[(INLINED, "inlined(x)")] * 3,
    ("#include <n.h>\n", "N"),
    ('#include "beside.h"\n', "BESIDE"),
    ("#include <current/linked.h>\n", "LINKED"),
    ("#if __has_include(<sometimes.h>)\n#define HAS 1\n#else\n#define HAS 0\n#endif\n", "HAS"),
    ("#ifndef OPTION\n#define OPTION 0\n#endif\n", "OPTION"),
    (HASH + "constexpr int name = hash(__FILE__);\n", "name"),
    (HASH + "constexpr int name = hash(__BASE_FILE__);\n", "name"),
    (HASH + "constexpr int name = hash(__builtin_FILE());\n", "name"),
    (CHECK, "(CHECK(x[1]), 1)"),
    (HASH + "#define JOIN(a, b) a##b\nconstexpr int name = hash(JOIN(__FI, LE__));\n", "name"),
    ("", "sizeof __FILE__"),
    ("", "__DATE__[10]"),
    (f"namespace {{ {DEVICE} int hidden; }}\n", "hidden++"),
    (f"static {DEVICE} __attribute__((noinline)) int own(float f) {{ return f; }}\n", "own(x[1])"),
    ('#pragma message("in " __FILE__)\n', "2"),
    ("#warning take care\n", "3"),
    ('#pragma GCC dependency "../stamp"\n', "4"),
    ("#include <absent.h>\n", "5"),
    (HASH + "constexpr int name = hash(__FILE_NAME__);\n", "name"),
    ("#include <sub/other.h>\n", "OTHER"),
    ('#include "inlined.h"\n', "inlined(x)"),
    ("#include <inlined.h>\n", "inlined(x)"),
    ('#line 7 "made.py"\n', "6"),
    ("#ifndef WRAPPED\n#define WRAPPED 0\n#endif\n", "WRAPPED"),
    (f'{DEVICE} char text[] = "na\u00efve";\n', "text[int(x[1])]"),
    (f"{DEVICE} char text[] = __FILE__;\n", "text[int(x[1])]"),
    ("namespace { struct Own; }\nint add_2d();\nint main() { return add_2d(); }\n", "7"),
    ("const char *where() { return __FILE__; }\n", "7"),
    (TAKER + "void check() { TVMFFIBacktrace(__FILE__, __LINE__); }\n", "8"),
    (TAKER + '#include "checks.h"\n', "9"),
]
# Without an external name, the internal ones depend on the source's time and the current folder.
SHAPES = [
    'extern "C" __global__ void kernel(float *x) {{ {} }}\n',
    "namespace {{ __global__ void kernel(float *x) {{ {} }} }}\nvoid *keep = (void *)kernel;\n",
    f"namespace {{{{ {DEVICE} int z, a; }}}}\n"
    "template <int> __global__ void kernel(float *x) {{ z += a++; {} }}\n"
    "static void use() {{ (void)kernel<1>; (void)kernel<2>; }}\n",
]
NVCC = {
    "opening": OPENINGS,
    "shape": SHAPES,
    "lines": ["", "-lineinfo"],
    "arch": ["-arch=sm_90", "-gencode=arch=compute_80,code=[sm_80,compute_80]", "-arch=NEWEST"],
    "sub": [7, 8],
    "body": ["*x = {};", "int unused; *x = {};", "*x = x[1] / ({} + 0.5f) * x[2] + x[3];"],
    "phase": ["-ptx", "-cubin", "-cubin", "-fatbin", "-c"] * 2 + ["-ptx -rdc=true", "-dc"],
    "includes": [
        *["-I../near -I../far -I..", "-I../far -I../near -I..", "-I{root}/far -I{root}"],
        *["-I'{place}' -I{root}/far -I{root}", "-isystem '{place}' -I{root}/far -I{root}"],
    ],
    "option": [
        *["", "", "", "-MD -MF deps", "-G", "-g", "-DOPTION=1", "-DOPTION=2", "--use_fast_math"],
        *["-Xptxas -v", "-MD -MF deps", "-std=c++20", "-Xcompiler -Werror", "-w"],
        *["-Xfatbin=-compress-all", "-Xcompiler -g", "-Xptxas -g", "-MMD -MF deps -MT 'out deps'"],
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

# In most walks something soon ties a result to its place. These choices let it move.
MOVABLE = {
    "place": [f"{{root}}/{name}" for name in [*FOLDERS[:4], "src", "far/sub", "sub-link"]],
    "source": ["{place}/{stem}"],
    "stem": ["k-1"],
    "opening": [each for each in OPENINGS if each[1] in ("inlined(x)", "BESIDE", "3", "8", "9")],
    "phase": ["-ptx", "-cubin", "-fatbin", "-c", "-c"],
    "includes": ["-I{root}/near", "-I'{place}'", "-isystem '{place}'"],
    "option": ["", "-MD -MF deps", "-Xptxas -v", "-Xfatbin=-compress-all", "-O3", "-t2"],
}

# For a job whose kernels share their first lines. Those include top.h, which defines TOP.
FIRST_LINES = [
    *["#include <top.h>\n"] * 3,
    "",
    '#include "top.h"\n',
    '#include <n.h>\n#include "top.h"\n#include <top.h>\n',
    "\ufeff#include <top.h>\r\n",
    "/* A\n * B */\n#define EARLY \\\n 1\n" + "\n" * 9 + "  # include <top.h> // C\n\n\n",
    "#if defined(__CUDA_ARCH__) || 1\n#include <top.h>\n#else\n#error no\n#endif\n",
    "#define TWICE 1\n#define TWICE 2\n#include <top.h>\n",
    "#include <stdint.h>\nusing early = int;\n#include <top.h>\n",
    '#include <n.h>\n#line 50 "first.py"\n#include <top.h>\n',
]
# Each is a header's text, and the value of TOP.
TOPS = [
    ("", "1"),
    (f"inline {DEVICE} int top(float *x) {{ return x[6] * x[7]; }}\n", "top(x)"),
    (f"inline {DEVICE} int top() {{ int idle; return 2; }}\n", "top()"),
    (f"template <class T> {DEVICE} int top(T) {{ T idle; return 3; }}\n", "top(1)"),
    (f"[[deprecated]] inline {DEVICE} int top() {{ return 4; }}\n", "top()"),
    ("#warning from the top\n", "5"),
    ("#error from the top\n", "6"),
    ("int top = ;\n", "7"),
    (
        "#pragma nv_diag_suppress 177\n#pragma pack(1)\nstruct Top { char c; int i; };\n",
        "sizeof(Top)",
    ),
    (f"namespace {{ {DEVICE} int b, y; {DEVICE} int top() {{ return b++ + y; }} }}\n", "top()"),
    (f"namespace {{ {DEVICE} int top(int i) {{ return __PRETTY_FUNCTION__[i]; }} }}\n", "top(*x)"),
    (f"{DEVICE} int first_external_name;\nstatic {DEVICE} int top;\n", "top++"),
    ("constexpr int counted = __COUNTER__;\n", "__COUNTER__ + __INCLUDE_LEVEL__ + __LINE__"),
    (f"{DEVICE} char top[] = __BASE_FILE__ __FILE__;\n", "top[int(*x)]"),
    (f"{DEVICE} int top(int i, const char *s = __builtin_FILE()) {{ return s[i]; }}\n", "top(*x)"),
    (CHECK + f"inline {DEVICE} int top(int i) {{ CHECK(i); return i; }}\n", "top(*x)"),
    (CHECK + f"inline {DEVICE} int top(int i = (CHECK(0), 1)) {{ return i; }}\n", "top()"),
    (CHECK, "(CHECK(x[1]), 1)"),
    (f'#line 9 "top.py"\ninline {DEVICE} int top(float *x) {{ return x[8]; }}\n', "top(x)"),
    (
        "#pragma GCC system_header\n#if __has_include(<sometimes.h>)\n#warning here\n#endif\n",
        "8",
    ),
    ("constexpr int top = __DATE__[10];\n", "top"),
    *[("#if __has_include(<n.h>) && __has_include(<sub/other.h>)\n#endif\n", "9")] * 2,
]
LAST_LINES = [
    *[""] * 8,
    "// no newline",
    "// joined \\\n",
    "#pragma once\n",
    "#pragma GCC system_header\nstatic int idle;\n",
    "#warning at the end\n",
    "#if 1\n",
    *["#include <sub/other.h>\n#ifndef OTHER\n#error it is empty\n#endif\n"] * 2,
    '#line 3 "kernel.cu"\nstatic int idle;\n',
    f'{DEVICE} char raw[] = R"(\n# 1 "kernel.cu"\n)";\n',
    "int late = ;\n",
    '#include "other.h"\n#include_next <n.h>\n',
]
HELD = {
    "first": FIRST_LINES,
    "top": TOPS,
    "last": LAST_LINES,
    "PWD": [None, "{folder}"],
    "LC_ALL": [None, "C", "C.UTF-8"],
    "folder": FOLDERS[:4],
    "source": ["{place}/{stem}", "{place}/{stem}", "{relative}{stem}", "{dotted}{stem}"],
    "place": ["{folder}", "{folder}", *MOVABLE["place"]],
    "stem": ["kernel", "kernel", "other1", "k-1"],
    "opening": [each for each in OPENINGS if each[1] != "5"],
    "phase": ["-ptx", "-cubin"] * 2 + ["-fatbin", "-c"],
    "includes": ["-I{root}/near -I{root}/far -I{root}"] * 2 + NVCC["includes"],
    "option": [each for each in NVCC["option"] if each.lower()[-2:] != "-g"]
    + ["-w", "-Xcompiler -Wstrict-prototypes"],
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
    "file": [None, "{root}/stamp", "{root}/far/n.h", "beside.h", "{place}/beside.h"],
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
    elif path.read_bytes() != text.encode():
        overwrite_keeping_mtime(path, text)


class Walk:
    """`step` changes the files under `root`, and sets `folder`, `variables` and `arguments`."""

    def __init__(self, seed, root, program, newest, movable):
        self.newest, self.keeps_tag = newest, False
        self.random, self.root, self.program = random.Random(seed), Path(root), program
        self.own = NVCC if program == "nvcc" else PTXAS
        self.choices = NAMES | self.own | (MOVABLE if movable and program == "nvcc" else {})
        self.state = {key: self.random.choice(values) for key, values in self.choices.items()}
        for name in "scratch", "tmpssssssss":
            (self.root / name).mkdir(parents=True)
        point(self.root / "scratch-link", "scratch")
        for number, name in enumerate(["one", "two"]):
            put(self.root / name / "linked.h", f"#define LINKED {number}\n")
        (self.root / "far/sub").mkdir(parents=True)
        point(self.root / "sub-link", "far/sub")
        put(self.root / "bin/gcc", '#!/bin/sh\nexec /usr/bin/gcc -DWRAPPED=1 "$@"\n')
        (self.root / "bin/gcc").chmod(0o755)
        for name in "far", "near":
            put(self.root / name / "inlined.h", INLINED)
        put(self.root / "extra/sometimes.h", "")
        put(self.root / "stamp", "made by a generator\n")

    def leave(self):
        """For after a run that has failed, as most runs near it would."""
        self.state |= {key: self.random.choice(self.choices[key]) for key in self.own}

    def step(self):
        key = self._choose()
        self.state[key] = self.random.choice(self.choices[key])
        state = self.state
        self.folder = self.root / state["folder"]
        self.folder.mkdir(exist_ok=True)
        self.place = Path(state["place"].format(root=self.root, folder=self.folder))
        self.variables = {key: self._spell(state[key]) for key in state if key.isupper()}
        put(self.root / "far/n.h", f"#define N {state['far']}\n")
        put(self.place / "beside.h", f"#define BESIDE {state['beside']}\n")
        os.utime(self.root / "stamp", (state["stamp"],) * 2)
        suffix, text, options = self._nvcc() if self.program == "nvcc" else self._ptxas()
        source = self._spell(state["source"]) + suffix
        put(self.folder / source, text)
        os.utime(self.folder / source, (state["touched"],) * 2)
        self.arguments = [*options, source, "-o", self._spell(state["output"])]

    def _choose(self):
        return self.random.choice(self.random.choice([[*NAMES, *["place"] * 8], [*self.own]]))

    def _spell(self, form):
        if not isinstance(form, str):
            return form
        relative = f"{os.path.relpath(self.place, self.folder)}/".removeprefix("./")
        names = {"root": self.root, "folder": self.folder, "place": self.place}
        names |= {"relative": relative, "dotted": relative or "./"}
        return form.format(**names, stem=self.state["stem"])

    def _nvcc(self):
        state = self.state
        put(self.root / "near/n.h", state["near"] and f"#define N {state['near']}\n")
        put(self.root / "far/sometimes.h", "// here\n" if state["sometimes"] else None)
        point(self.root / "current", state["link"])
        put(self.place / "other.h", "#define OTHER 1\n")
        put(self.root / "far/sub/other.h", f"#define OTHER {state['sub']}\n")
        put(self.place / "inlined.h", INLINED)
        put(self.place / "checks.h", "inline void check() { TVMFFIBacktrace(__FILE__, 1); }\n")
        opening, value = state["opening"]
        chosen = (state[key] for key in ("phase", "includes", "option", "lines", "arch"))
        words = shlex.split(self._spell(" ".join(chosen).replace("NEWEST", self.newest)))
        words += () if state["phase"] in ("-c", "-dc") else QUICK[2:]
        # An object or a fatbin may keep the tag that the first run's time gave its names. That must
        # be in the open, and so must a process id in debug information.
        self.keeps_tag = state["shape"] == SHAPES[-1] and state["phase"] in ("-c", "-fatbin")
        if self.keeps_tag:
            words = [word for word in words if word not in ("-lineinfo", "-Xfatbin=-compress-all")]
        words += ["-no-compress"] * (self.keeps_tag or any(word in ("-G", "-g") for word in words))
        return ".cu", opening + state["shape"].format(state["body"].format(value)), words

    def _ptxas(self):
        state = self.state
        named = f'.file 1 "{self._spell(state["file"])}"\n' if state["file"] else ""
        body = (".loc 1 1 0\n" if named else "") + state["body"]
        text = f"{EMPTY_PTX}{named}.visible .entry k(.param .u64 x) {{\n{body}\n}}\n"
        return ".ptx", text, [*state["option"].split(), f"-arch={state['arch']}"]


class HeldWalk(Walk):
    """Most of its steps also make a new kernel."""

    def __init__(self, seed, root, newest):
        super().__init__(seed, root, "nvcc", newest, False)
        self.choices |= HELD
        self.own, self.number = self.own | HELD, 0
        self.state |= {key: self.random.choice(values) for key, values in HELD.items()}

    def _choose(self):
        self.number += self.random.random() < 0.7
        often = [
            "top",
            "top",
            "last",
            "place",
            "place",
            "folder",
            "stem",
            "opening",
            "body",
            "shape",
        ]
        return self.random.choice(self.random.choice([often, often, [*self.choices]]))

    def _nvcc(self):
        suffix, text, words = super()._nvcc()
        header, value = self.state["top"]
        for folder in self.root / "far", self.place:
            put(folder / "top.h", f"#ifndef TOP\n#define TOP {value}\n{header}#endif\n")
        text = text.replace(" *x = ", f" x[9] = (TOP) + {self.number}; *x = ")
        first = self.state["first"] or "#define TOP 0\n"
        return suffix, first + text + self.state["last"], words
