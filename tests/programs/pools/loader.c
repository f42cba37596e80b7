// Plays a scene of tensors.cpp from a private library, as Python would load PyTorch.
#include "case.h"

static const char USAGE[] = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";

int main(int count, char **arguments) {
    CHECK(!dlsym(RTLD_DEFAULT, USAGE));
    void *plugin = open_plugin("libtensors.so", RTLD_LOCAL);
    return ((int (*)(const char *))plugin_symbol(plugin, "start"))(arguments[1]);
}
