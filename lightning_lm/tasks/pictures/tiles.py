"""Winograd's transforms, each in one pass over maps [batch, H, W, C]. `scatter` is the adjoint of `gather`.

A tile is 4 by 4 pixels and a border of 1. Spectra are [tiles, 6, 6, C], and a matrix is [6, 6].
"""

import numpy as np
from numba import njit

from lightning_lm.io.kernel_cache import cached_njit


@njit(fastmath={"contract"}, inline="always")
def _multiply(matrix: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """(matrix source)ᵀ for one tile. Twice gives matrix source matrixᵀ."""
    for i in range(6):
        a, b, c, d, e, f = matrix[i, 0], matrix[i, 1], matrix[i, 2], matrix[i, 3], matrix[i, 4], matrix[i, 5]
        for j in range(6):
            for n in range(source.shape[2]):
                first = a * source[0, j, n] + b * source[1, j, n] + c * source[2, j, n]
                target[j, i, n] = first + (d * source[3, j, n] + e * source[4, j, n] + f * source[5, j, n])


@cached_njit(fastmath={"contract"}, nogil=True)
def gather(maps: np.ndarray, matrix: np.ndarray, spectra: np.ndarray) -> None:
    batch, height, width, channels = maps.shape
    patch, half = np.empty((6, 6, channels), np.float32), np.empty((6, 6, channels), np.float32)
    for tile, (image, row, column) in enumerate(np.ndindex(batch, -(-height // 4), -(-width // 4))):
        for i, j in np.ndindex(6, 6):
            y, x = 4 * row + i - 1, 4 * column + j - 1
            inside = 0 <= y < height and 0 <= x < width
            for n in range(channels):
                patch[i, j, n] = maps[image, y, x, n] if inside else np.float32(0)
        _multiply(matrix, patch, half)
        _multiply(matrix, half, spectra[tile])


@cached_njit(fastmath={"contract"}, nogil=True)
def scatter(spectra: np.ndarray, matrix: np.ndarray, maps: np.ndarray) -> None:
    """Adds to `maps`. It takes the transpose of the matrix that `gather` takes."""
    batch, height, width, channels = maps.shape
    patch, half = np.empty((6, 6, channels), np.float32), np.empty((6, 6, channels), np.float32)
    for tile, (image, row, column) in enumerate(np.ndindex(batch, -(-height // 4), -(-width // 4))):
        _multiply(matrix, spectra[tile], half)
        _multiply(matrix, half, patch)
        for i, j in np.ndindex(6, 6):
            y, x = 4 * row + i - 1, 4 * column + j - 1
            if 0 <= y < height and 0 <= x < width:
                for n in range(channels):
                    maps[image, y, x, n] += patch[i, j, n]
