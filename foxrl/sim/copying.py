"""Many stretches of a backend's memory moved in one launch, so that the host sees only those that it needs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.records import DTYPES, record

_WORD, _BYTES_A_BLOCK, _THREADS = 4, 2**16, 128

Integers = NDArray[np.int64]


def starts_of(counts: ArrayLike) -> Integers:
    """Find where stretches of these lengths start, if they lie one after another."""
    return np.cumsum(counts, dtype=np.int64) - np.asarray(counts, np.int64)


def in_steps(counts: Integers, longest: int) -> tuple[Integers, Integers, Integers]:
    """Cut stretches into pieces, and give each piece's stretch, its offset in that, and its length."""
    pieces = -(-counts // longest)
    owners = np.repeat(np.arange(len(counts)), pieces)
    offsets = (np.arange(len(owners)) - starts_of(pieces)[owners]) * longest
    return owners, offsets, np.minimum(counts[owners] - offsets, longest)


def copy(backend: Backend, sources: ArrayLike, targets: ArrayLike, sizes: ArrayLike) -> None:
    """Copy between addresses, and wait. Addresses and byte sizes are multiples of four, and no targets overlap."""
    source, target, size = (np.ravel(one).astype(np.int64) for one in np.broadcast_arrays(sources, targets, sizes))
    assert not ((source | target | size) % _WORD).any()
    owners, offsets, lengths = in_steps(size, _BYTES_A_BLOCK)
    copies = np.zeros(len(owners), DTYPES["Copy"])
    copies["source"], copies["target"] = source[owners] + offsets, target[owners] + offsets
    copies["words"] = lengths // _WORD
    uploaded = backend.upload(copies)
    backend.module("trading/copy.cu").launch("copy_words", record("CopyJob", copies=uploaded), len(copies), _THREADS)
    backend.synchronize()


def gathered(backend: Backend, sources: Integers, counts: Integers, kind: Any) -> NDArray[Any]:
    """Read so many values from each address, one stretch after another."""
    found = backend.zeros(int(counts.sum()), kind)
    size = found.dtype.itemsize
    copy(backend, sources, found.address + size * starts_of(counts), size * counts)
    return found.read()
