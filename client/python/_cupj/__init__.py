"""cupj as a tier behind the caches of Triton, Inductor and JAX. It needs only Python 3.9's library.

There is a module for each kind of result, which ../boot.py imports along with the framework.
"""
