"""PyTorch operators that are compiled with NVRTC at first use. Run with USE_PYTORCH_KERNEL_CACHE=0."""

import time

import torch

x = torch.linspace(0.05, 0.95, 999).cuda()
operators = (
    torch.special.i0,
    torch.erfinv,
    torch.lgamma,
    torch.digamma,
    torch.sinc,
    torch.special.entr,
)
inputs = [x.to(dtype) for dtype in (torch.float32, torch.float64, torch.half)]
start = time.perf_counter()
checksum = sum(float(op(a).cpu().double().sum()) for a in inputs for op in operators)
print(f"checksum {checksum!r} seconds {time.perf_counter() - start:.2f}")
