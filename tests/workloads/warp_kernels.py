"""Warp builds a simulation step and its gradient. Run with an empty WARP_CACHE_PATH."""

import time

import numpy as np
import warp as wp


@wp.kernel
def relax(strains: wp.array(dtype=wp.mat33), energies: wp.array(dtype=float)):
    strain = strains[wp.tid()]
    for _ in range(4):
        left, sizes, right = wp.svd3(strain)
        strain = 0.5 * (strain + left * wp.transpose(right)) + 0.01 * wp.inverse(wp.diag(sizes))
    energies[wp.tid()] = wp.determinant(strain)


strains = wp.array(np.eye(3) + np.random.default_rng(0).random((256, 3, 3)) / 4, dtype=wp.mat33)
energies = wp.zeros(256)
start = time.perf_counter()
wp.launch(relax, 256, [strains, energies])
print(f"checksum {energies.numpy().sum():.3f} seconds {time.perf_counter() - start:.3f}")
