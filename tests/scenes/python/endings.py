# Garbage, the locals of daemon threads and whatever else the teardown abandons are no leaks, however
# the process ends. A real leak is found in each case.
#
# $ $LIB/build-faulty
# $ for how in returns fails aborts_teardown forks; do report-cli gate -- $PYTHON $SOURCE $how |& grep -c ": 0 findings in [12] process[es]*$"; done
#   has \A(1\n){4}\z
#   times 3
# $ for how in returns fails aborts_teardown forks; do report-cli gate -- $PYTHON $SOURCE $how leak |& grep -cE 'error.*in (1[5-9]|20) blocks.*Python set'; done
#   has \A(1\n){4}\z
import gc
import os
import sys
import threading
import time
import warnings

import faulty


def wait():
    held = [object() for _ in range(100)]
    time.sleep(1000)
    return held


def allocate_in_c():
    import zlib

    while True:
        zlib.compress(bytes(100))


def work():
    for number in range(20):
        cycle = {"number": [number]}
        cycle["self"] = cycle
        if "leak" in sys.argv:
            faulty.keep_reference({number})


gc.disable()
warnings.simplefilter("ignore")
for target in (wait, allocate_in_c):
    threading.Thread(target=target, daemon=True).start()
time.sleep(0.05)
if sys.argv[1] == "forks" and os.fork():
    os.wait()
    sys.exit()
work()
if sys.argv[1] == "fails":
    sys.exit(3)
if sys.argv[1] != "returns":
    os._exit(0)
