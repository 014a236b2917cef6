"""The CUDA driver, called directly, to launch what cupj built."""

import ctypes
import uuid
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
FUNCTION_REGISTERS = 4


class NoGpu(Exception):
    pass


class Gpu:
    """The first GPU, with its primary context current."""

    def __init__(self):
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise NoGpu("no NVIDIA driver") from error
        if self._driver.cuInit(0) != 0:
            raise NoGpu("no GPU")
        self._device, context = c_int(), c_void_p()
        self._call("cuDeviceGet", byref(self._device), 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        self._call("cuCtxSetCurrent", context)

    def _call(self, function, *arguments):
        status = self._driver[function](*arguments)
        name = c_char_p()
        self._driver.cuGetErrorName(status, byref(name))
        assert status == 0, f"{function}: {name.value}"

    def _number(self, function, *arguments):
        number = c_int()
        self._call(function, byref(number), *arguments)
        return number.value

    @property
    def arch(self):
        major = self._number("cuDeviceGetAttribute", COMPUTE_CAPABILITY_MAJOR, self._device)
        minor = self._number("cuDeviceGetAttribute", COMPUTE_CAPABILITY_MINOR, self._device)
        return f"sm_{major}{minor}"

    @property
    def uuid(self):
        raw = ctypes.create_string_buffer(16)
        self._call("cuDeviceGetUuid_v2", raw, self._device)
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"

    def _load(self, image):
        module, function = c_void_p(), c_void_p()
        self._call("cuModuleLoadData", byref(module), image)
        self._call("cuModuleGetFunction", byref(function), module, b"kernel")
        return function

    def registers(self, image):
        return self._number("cuFuncGetAttribute", FUNCTION_REGISTERS, self._load(image))

    def launch(self, image, numbers, threads=1):
        """Runs `kernel(float *x)` in one block over `numbers`, and returns what they became."""
        host = (c_float * len(numbers))(*numbers)
        size, device = c_size_t(ctypes.sizeof(host)), c_uint64()
        self._call("cuMemAlloc_v2", byref(device), size)
        self._call("cuMemcpyHtoD_v2", device, host, size)
        arguments = (c_void_p * 1)(ctypes.addressof(device))
        grid, block = (1, 1, 1), (threads, 1, 1)
        self._call("cuLaunchKernel", self._load(image), *grid, *block, 0, None, arguments, None)
        self._call("cuCtxSynchronize")
        self._call("cuMemcpyDtoH_v2", host, device, size)
        self._call("cuMemFree_v2", device)
        return list(host)
