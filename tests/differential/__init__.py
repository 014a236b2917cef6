"""Compares cupj with plain NVRTC on generated compiles."""
