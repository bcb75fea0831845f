"""The one hash table of the compiled loops: open addressing with linear probing."""

import numpy as np

from wavemdp.core.support.compiling import inlined

FREE = -1  # marks a slot that holds no key
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which spreads nearby keys
_HALF = np.uint64(32)


@inlined
def find_slot(keys: np.ndarray, key: int) -> np.uint64:
    """The slot of `keys` that holds `key`, or else the free slot where it belongs.

    `keys` is an int64 array of under 2^32 slots, at least one of them `FREE`. The caller stores
    the key, and keeps its values in arrays of the same length. The first slot tried comes from
    multiplicative hashing (Knuth, The Art of Computer Programming 3, section 6.4).

    >>> keys = np.full(4, FREE)
    >>> keys[find_slot(keys, 77)] = 77
    >>> int(keys[find_slot(keys, 77)]), int(keys[find_slot(keys, 5)])
    (77, -1)
    """
    size = np.uint64(len(keys))
    slot = (((np.uint64(key) * GOLDEN) >> _HALF) * size) >> _HALF
    while keys[slot] != key and keys[slot] != FREE:
        slot += np.uint64(1)
        if slot == size:
            slot = np.uint64(0)
    return slot
