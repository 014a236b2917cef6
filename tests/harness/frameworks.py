"""Python programs that use the real frameworks, each run as if in a new container.

$CUPJ_PYTHON is a Python that has them, and $CUPJ_OVERLAY a folder with other releases of them.
"""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import processes, toolkits
from harness.paths import CUPJ_CLIENT, DEPS, REPOSITORY, TOOLKIT
from harness.users import new_tenant

PYTHON = os.environ.get("CUPJ_PYTHON") or DEPS / "frameworks/bin/python"
# The wheels come without bytecode. If none were written, each process would compile PyTorch.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
KINDS = {"triton": "triton", "torch": "inductor", "jax": "jax"}

TRITON = """
import hashlib, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

def compile(kernel, options=None, **constants):
    signature = {name: "constexpr" if name in constants else "*fp32" for name in kernel.arg_names}
    source = ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
    print(hashlib.sha256(compiled.asm["cubin"]).hexdigest(), compiled.metadata.num_warps)
"""

# For each framework, a program with one compile that takes a lease.
PROGRAMS = {
    "triton": TRITON
    + """
@triton.jit
def double(X):
    tl.store(X, 2 * tl.load(X))
compile(double)
""",
    "torch": """
import torch
print(torch.compile(lambda x: x @ x)(torch.ones(32, 32)).sum().item())
""",
    "jax": """
import jax, numpy
print(jax.jit(lambda x: 2 * x)(numpy.arange(4)))
""",
}


def four_compilers(count):
    """The command of a job that makes so many results with each of NVRTC, nvcc, Triton and JAX."""
    script = REPOSITORY / "tests/workloads/four_compilers.py"
    compilers = toolkits.nvrtc_of(TOOLKIT), toolkits.nvcc_program()
    return "env", "JAX_PLATFORMS=cpu", PYTHON, script, *compilers, count


@dataclass
class Done:
    status: int
    output: str
    errors: str

    def routes(self, kind):
        """For each compile: "hit", "miss", or why it was not kept."""
        lines = re.findall(rf"^cupj\[\d+\]: {kind} \S+: (by|in) .*? \((.*)\)$", self.errors, re.M)
        return ["hit" if by == "by" else why.removeprefix("not kept: ") for by, why in lines]


class Running:
    def __init__(self, process):
        self.process = process

    def finish(self, status=0, line=""):
        output, errors = self.process.communicate(line, timeout=2 * processes.PATIENCE_SECONDS)
        assert self.process.returncode == status, output + errors
        return Done(status, output, errors)


class Jobs:
    """A new tenant's. Every process finds the frameworks' own caches empty, and at another path."""

    def __init__(self, folder, socket, client=CUPJ_CLIENT):
        self.folder, self.socket, self.client, self.started = folder, socket, client, []
        self.tenant = new_tenant(folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            process.communicate()

    def start(self, program=None, *, before="", plain=False, flags=(), **variables):
        """Without a program it starts the last one again. `before` runs ahead of it."""
        script = self.folder / "job.py"
        if program is not None:
            script.write_text(program)
        own = Path(tempfile.mkdtemp(dir=self.folder))
        usual = {
            "CUPJ_SOCKET": self.socket,
            "CUPJ_TENANT_FILE": self.tenant,
            "CUPJ_DEBUG": 1,
            "PYTHONPATH": os.environ.get("CUPJ_OVERLAY"),
            "TRITON_CACHE_DIR": own / "triton",
            "TORCHINDUCTOR_CACHE_DIR": own / "inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": 1,
            # Probing the CPU takes Inductor half a minute, and vector code compiles slowly.
            "TORCHINDUCTOR_VEC_ISA_OK": 1,
            "ATEN_CPU_CAPABILITY": "default",
            "TRITON_DEFAULT_FP_FUSION": 1,
            "CUDA_VISIBLE_DEVICES": "",
            "JAX_PLATFORMS": "cpu",
        }
        launcher = [] if plain else [self.client, "run", "--summary", *flags, "--"]
        run = f"{before}\nimport runpy\nrunpy.run_path('job.py', run_name='__main__')"
        process = subprocess.Popen(
            [*launcher, PYTHON, "-u", "-c", run],
            cwd=self.folder,
            env=processes.clean_environment(**usual | variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return Running(process)

    def run(self, program=None, *, status=0, **options):
        return self.start(program, **options).finish(status)
