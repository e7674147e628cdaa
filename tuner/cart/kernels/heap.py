"""A binary min-heap of int64 keys in the first `size` elements of a caller's array."""

from tuner.cart.kernels.jit import cold
from tuner.cart.splits import Array


@cold
def push_key(heap: Array, size: int, key: int) -> None:
    index = size
    while index and heap[(index - 1) >> 1] > key:
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index] = key


@cold
def replace_min(heap: Array, size: int, key: int) -> None:
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[index] = heap[child]
        index = child
    heap[index] = key
