"""Two training steps of a small transformer under torch.compile. Run with Inductor's cache empty."""

import time

import torch
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(256, 4, 1024, 0, "gelu", batch_first=True, norm_first=True)
blocks = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
model = nn.Sequential(nn.Embedding(4000, 256), blocks, nn.Linear(256, 4000)).cuda()
optimiser = torch.optim.SGD(model.parameters(), 0.1)
tokens = torch.randint(4000, (8, 128), device="cuda")


@torch.compile
def loss(tokens):
    return nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())


start = time.perf_counter()
for _ in range(2):
    optimiser.zero_grad()
    value = loss(tokens)
    value.backward()
    optimiser.step()
print(f"checksum {value.item():.3f} seconds {time.perf_counter() - start:.2f}")
