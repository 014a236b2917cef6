"""The toolkit's NVRTC, called directly: the reference, and a maker of inputs."""

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_void_p

from harness.paths import TOOLKIT, release_of, toolkit_library


class Nvrtc:
    def __init__(self, toolkit=TOOLKIT):
        # A wheel's NVRTC does not find its builtins by itself.
        self._builtins = ctypes.CDLL(str(toolkit_library("libnvrtc-builtins.so.*", toolkit)))
        self._library = ctypes.CDLL(str(toolkit_library("libnvrtc.so.*", toolkit)))
        self.release = release_of(toolkit)
        self._uncached = ["--no-cache"] if self.release >= (12, 9) else []

    def cubin(self, source, *options, arch="sm_90", name="kernel.cu"):
        return self._compile("CUBIN", source, name, f"-arch={arch}", *options)

    def relocatable(self, source, *options, **details):
        return self.cubin(source, "-rdc=true", *options, **details)

    def ptx(self, source, *options, arch="compute_90", name="kernel.cu"):
        return self._compile("PTX", source, name, f"-arch={arch}", *options).rstrip(b"\0").decode()

    def ltoir(self, source, *options, arch="sm_90", name="kernel.cu"):
        return self._compile("LTOIR", source, name, f"-arch={arch}", "-dlto", *options)

    def _compile(self, output, source, name, *options):
        program = c_void_p()
        self._library.nvrtcCreateProgram(
            byref(program), source.encode(), name.encode(), 0, None, None
        )
        words = [option.encode() for option in (*options, *self._uncached)]
        try:
            status = self._library.nvrtcCompileProgram(
                program, len(words), (c_char_p * len(words))(*words)
            )
            assert status == 0, self._get(program, "ProgramLog").decode()
            return self._get(program, output)
        finally:
            self._library.nvrtcDestroyProgram(byref(program))

    def _get(self, program, output):
        size = c_size_t()
        self._library[f"nvrtcGet{output}Size"](program, byref(size))
        data = ctypes.create_string_buffer(size.value)
        self._library[f"nvrtcGet{output}"](program, data)
        return data.raw
