"""Series of compiles that could share a precompiled header, with macros and declarations around
their #include lines that try to make it wrong."""

from harness.sources import BULK

# Each macro in NAMES meets these headers in another way.
HEADERS = {
    "near/tuned.h": """#pragma once
#define JOIN(a, b) a##b
#define QUOTE(x) #x
#define TEXT(x) QUOTE(x)
// No NVRTC up to 13.5 has __COUNTER__. This compiles with or without it.
#define COUNT TEXT(__COUNTER__)[0]
#if JOIN(KN, OB) > 1
#define BY_PASTING 1
#else
#define BY_PASTING 2
#endif
#ifdef SWITCH
#include "switched.h"
#else
#define BY_IFDEF 4
#endif
#undef GONE
#ifndef FALLBACK
#define FALLBACK 5
#endif
#define CLASH 1
#define QUIET _Pragma("nv_diag_suppress 177")
#define __QUIET__ QUIET
#define LAZY sizeof TEXT(LATE)
#if 0
SKIPPED
#endif
enum { spelled = sizeof TEXT(JOIN(WO, RD)), counted = COUNT, line = __LINE__ };
inline __device__ int choose(double) { return 1; }
inline __device__ int chosen() { return choose(1.0f); }
template <class T> struct Trait;
template <class T> __device__ int size_of(T) { return sizeof(T); }
[[deprecated]] inline __device__ int outdated() { return 3; }
"""
    + BULK,
    "near/switched.h": "#define BY_IFDEF 3\n",
    "near/second.h": "enum { second = sizeof TEXT(SECOND) };\n",
    "near/uses_outdated.h": "inline __device__ int uses_outdated() { return outdated(); }\n",
    "near/no_newline.h": "inline __device__ unsigned negative() { return -1; }",
}
NAMES = [
    "KNOB",
    "WORD",
    "SWITCH",
    "GONE",
    "FALLBACK",
    "CLASH",
    "LATE",
    "SKIPPED",
    "SECOND",
    "NDEBUG",
]
UNKNOWN = ["TILE", "WIDTH"]  # to the headers
NAMES += UNKNOWN * 4
VALUES = ["1", "2", "30", "400", "(1 + 2)", "__LINE__", "__COUNTER__", "TILE"]

LATER_INCLUDES = [
    *["", "#include <second.h>\n", "#include <warns.h>\n", "#include <uses_outdated.h>\n"],
    *["#include <no_newline.h>\n", "#if TILE > 1\n#include <n.h>\n#endif\n"],
]
FILLERS = ["", "\n", "// a comment\n", "/* two\n lines */\n"]
WARNING_FILLERS = ["/* a /* b */\n", "// what??!\n"]
DECLARATIONS = [
    "typedef float real;\n",
    "using real = double;\nstruct Pair { real a, b; };\n",
    "inline __device__ int choose(float) { return 2; }\n",  # changes what chosen() calls
    "template <class T> struct Trait { enum { value = 7 }; };\n",
    "namespace space { template <int I> __device__ int get() { return I; } }\n",
    "enum { early_line = __LINE__ };\n",
    "#ifdef __COUNTER__\n#if __COUNTER__\n#endif\n#endif\n",
    "typedef char Name[sizeof __FILE__];\n",
    "inline __device__ int checked(int x) { assert(x); return x; }\n",
    "__device__ int twice(int x) { return 2 * x; }\n",
    "inline __device__ void idle() { int unused; }\n",
    "inline __device__ void quiet() { QUIET }\n",
    "inline __device__ void hushed() { __QUIET__ }\n",
    "struct Tile { int cells[TILE]; };\n",
]
DECLARATIONS = DECLARATIONS * 2 + [  # with these, nothing may be precompiled
    "static __device__ int unused_function() { return 1; }\n",
    "constexpr int unused_constant = 1;\n",
    "__device__ int variable = 3;\n",
    "typedef int choose;\n",  # which the header cannot live with
    "#pragma nv_diag_suppress 177\n",
]
# What each of them gives the kernel to store.
DECLARED = {
    "real": "sizeof(real)",
    "value": "Trait<int>::value",
    "space": "space::get<2>()",
    "early_line": "early_line",
    "Name": "sizeof(Name)",
    "checked": "checked(*p)",
    "twice": "twice(*p)",
    "Tile": "sizeof(Tile)",
    "variable": "variable",
}
STORED = [
    *["BY_PASTING", "BY_IFDEF", "FALLBACK", "CLASH", "LAZY", "spelled", "counted", "line"],
    *["chosen()", "__LINE__", "COUNT", "sizeof __FILE__", "__INCLUDE_LEVEL__"],
]
LAST_STATEMENTS = [
    *[""] * 10,
    *["int unused;", "*p += outdated();", "unsigned u = -1; *p += u;"],
    *["assert(*p);", "*p += size_of(p) + bulk_7(*p);", "*p = undeclared;"],
]
PLACES = ["option", "option", "first", "first", "guarded", "between", "last", "undone"]


class Sweep:
    """What its members have in common is chosen once. `member()` varies the rest."""

    def __init__(self, chance):
        self.chance = chance
        names = dict.fromkeys(chance.choices(NAMES, k=chance.choice([1, 1, 2, 3])))
        self.macros = {name: (chance.choice(PLACES), chance.choice(VALUES)) for name in names}
        self.declarations = self.choose_declarations()
        if "TILE" in "".join(self.declarations):
            self.macros["TILE"] = "option", "2"
        self.later = chance.choice(LATER_INCLUDES)
        self.filler = chance.choice(FILLERS)

    def choose_declarations(self):
        """One for before the first #include, and one for after it."""
        return [
            self.chance.choice(DECLARATIONS) if self.chance.random() < 0.3 else "" for _ in range(2)
        ]

    def sometimes(self, odds, other, usual):
        return other if self.chance.random() < odds else usual

    def place_macros(self):
        options, lines = [], dict.fromkeys(["first", "between", "last"], "")
        for name, (place, value) in self.macros.items():
            place = self.sometimes(0.05, self.chance.choice([*PLACES, "nowhere"]), place)
            value = self.sometimes(
                0.8 if name in UNKNOWN else 0.2, self.chance.choice(VALUES), value
            )
            definition = f"#define {name} {value}\n"
            if place == "option":
                options.append(f"-D{name}" if value == "1" else f"-D{name}={value}")
            elif place == "guarded":
                lines["first"] += f"#ifndef {name}\n{definition}#endif\n"
            elif place == "undone":
                lines["first"] += definition
                lines["between"] += f"#undef {name}\n"
            elif place in lines:
                lines[place] += definition
        return options, lines

    def member(self):
        """A source, and the options to add for it."""
        options, lines = self.place_macros()
        before, after = self.sometimes(0.05, self.choose_declarations(), self.declarations)
        filler = self.sometimes(0.05, self.chance.choice(FILLERS + WARNING_FILLERS), self.filler)
        later = self.sometimes(0.05, self.chance.choice(LATER_INCLUDES), self.later)
        stored = STORED + [value for word, value in DECLARED.items() if word in before + after]
        stored += [f"sizeof TEXT({name})" for name in self.macros] + ["second"] * ("sec" in later)
        body = "".join(f"    p[{i + 1}] = {value};\n" for i, value in enumerate(stored))
        source = (
            f"{filler}{lines['first']}{before}#include <tuned.h>\n"
            f"{lines['between']}{after}{later}{lines['last']}"
            f'extern "C" __global__ void kernel(int *p) {{\n{body}'
            f"    {self.chance.choice(LAST_STATEMENTS)}\n}}\n"
        )
        return self.sometimes(0.03, source.replace("\n", "\r\n"), source), options
