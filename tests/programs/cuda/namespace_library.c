// Built as one of NVIDIA's libraries, it loads something of its own and runs a callback.
#include "case.h"

FRAME void *load_privately(void) { return opaque(dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW)); }

FRAME void call_back(void (*callback)(void)) {
    callback();
    NO_TAIL_CALL();
}
