/* The way into a Python: client/python/boot.py runs as it starts.
 *
 * A `sitecustomize` on $PYTHONPATH would hide the user's own, and be lost under -I and -E. So the
 * preload adds a built-in module of that name, which steps aside as soon as it is imported. */
#pragma once

/* Call it before main(). It does nothing unless the program has CPython 3.9 or later. */
void python_prepare(void);
