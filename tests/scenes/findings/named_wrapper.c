// A wrapper that also keeps the address does not look like one, and so must be named. Without debug
// information or symbols, a plain wrapper is still seen through.
//
// $ gcc -g -O0 -DCOUNTS $SOURCE -o app
// $ report-cli gate -- ./app
//   status 1
//   findings 1
// $ report-cli gate --wrapper='obt*' -- ./app
//   status 1
//   findings 2
//   has error: 20 bytes .* in receive
// $ echo 'wrapper = ["obtain"]' > leakshim.toml; report-cli gate -- ./app; rm leakshim.toml
//   findings 2
// $ gcc -s -O0 $SOURCE -o app && report-cli gate -- ./app
//   status 1
//   findings 2
#include <stdlib.h>

void *volatile latest;

static void *obtain(size_t size) {
    void *block = malloc(size);
#ifdef COUNTS
    latest = block;
#endif
    return block;
}

static void send(void) { latest = obtain(10); }
static void receive(void) { latest = obtain(20); }

int main(void) {
    send();
    receive();
    latest = NULL;
}
