"""For `cupj-client doctor`: a line for each framework that this Python has. Its first character is
"+" if the framework is served."""

import sys
from importlib import metadata

from _cupj.releases import FRAMEWORKS, objection

lines = []
for framework in FRAMEWORKS.values():
    for name in framework.distributions:
        for distribution in list(metadata.distributions(name=name))[:1]:
            why = objection(framework, distribution.version)
            served = f"+{framework.title} {distribution.version} is served"
            lines.append(f"-{why}" if why else served)
for line in lines or ["+there is no Triton, PyTorch or JAX to serve"]:
    print(f"{line}, in {sys.executable}")
