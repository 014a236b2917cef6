"""The hooks rest on the frameworks' private names, so they go only into releases on which
`./dev releases` has passed."""

from __future__ import annotations

import re
from typing import NamedTuple


class Framework(NamedTuple):
    title: str
    distributions: tuple[str, ...]  # the first is also its package
    tested: tuple[str, ...]


# By the kind of their results.
FRAMEWORKS = {
    "triton": Framework("Triton", ("triton", "pytorch-triton"), ("3.6", "3.7", "3.8", "3.9")),
    "inductor": Framework("PyTorch", ("torch",), ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")),
    "jax": Framework("JAX", ("jax",), ("0.10", "0.11", "0.12")),
}


def objection(framework: Framework, version: str) -> str | None:
    """Why this release is left alone. A version such as 2.16.0a0 is not yet the release."""
    release = re.fullmatch(r"(\d+\.\d+)(\.\d+)*(\.post\d+)?(\+.*)?", version)
    if release and release[1] in framework.tested:
        return None
    first, last = framework.tested[0], framework.tested[-1]
    return f"{framework.title} {version} is not served, as cupj is tested with {first} to {last}"
