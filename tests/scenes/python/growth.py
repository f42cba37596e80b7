# What grows is named by its Python variable, before the teardown frees it. A bounded cache is not.
#
# $ report-cli gate --fail-on-growth -- $PYTHON $SOURCE bounded
# $ report-cli gate --fail-on-growth -- $PYTHON $SOURCE objects
#   status 1
#   findings 1
#   has error: __main__.seen keeps growing
#   has Held by __main__.seen -> dict -> Request -> (dict -> )?bytes
#   has \| self.body = bytes
# $ report-cli gate --fail-on-growth -- $PYTHON $SOURCE pointers
#   status 1
#   has Held by __main__.seen -> dict -> int -> 4,000 bytes, 2,000 times
# $ report-cli gate --fail-on-growth -- $PYTHON $SOURCE objects then_warm
# $ report-cli gate --fail-on-growth -- $PYTHON $SOURCE loggers
#   status 1
#   has error: (logging|__main__)\.(Logger|root|logging) keeps growing
import ctypes
import logging
import sys

import leakshim

malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
seen = {}


class Request:
    def __init__(self, size):
        self.body = bytes(size)


for number in range(2000):
    if "loggers" in sys.argv:
        logging.getLogger(f"request {number:2000}")
    elif "pointers" in sys.argv:
        seen[number] = malloc(4000)
    else:
        seen[number % 50 if "bounded" in sys.argv else number] = Request(1000)
if "then_warm" in sys.argv:
    leakshim.warm_up_done()
