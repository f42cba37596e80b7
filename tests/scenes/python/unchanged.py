# The program sees no difference: not in its modules, nor with deep structures, subclasses of the
# types whose destructors the shim wraps, tracemalloc, or blocks that cross pymalloc's limit.
#
# $ $PYTHON $SOURCE >native && report-cli gate -- $PYTHON $SOURCE >checked
# $ grep -v ^leakshim: checked | diff native -
import collections
import ctypes.util
import sys
import tracemalloc

for wrap in (
    lambda inner: [inner],
    lambda inner: (inner,),
    lambda inner: {0: inner},
    lambda inner: collections.OrderedDict(inner=inner),
    type("Row", (list,), {}),
):
    nested = ()
    for _ in range(100_000):
        nested = wrap([nested])
    del nested

print(ctypes.util.find_library("m"))
tracemalloc.start()
data = bytearray()
for size in [*range(0, 2000, 7), *range(2000, 0, -13)]:
    data[:] = bytes([size % 256]) * size
    assert data == bytes([size % 256]) * size
print(tracemalloc.get_traced_memory()[1] > 2000)
tracemalloc.stop()


def fibonacci(number):
    if number < 2:
        return [number]
    first = fibonacci(number - 1)
    return [first[0] + fibonacci(number - 2)[0]]


print(
    fibonacci(25),
    sorted(set(sys.modules) - {"atexit"} if sys.hexversion < 0x30A0000 else sys.modules),
)
