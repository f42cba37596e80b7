// A threaded server on loopback that answers each line with its length. It prints its port.
// It remembers every request for good, keeps the latest in a ring, and loses each tenth reply.
#include <arpa/inet.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <poll.h>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

static std::mutex mutex;
static std::map<long, std::string> sessions;
static std::vector<std::string> latest(32);

__attribute__((noinline)) static void remember_session(long number, const char *request) {
    sessions[number] = request;
}

__attribute__((noinline)) static void log_request(long number, const char *request) {
    std::string(request).swap(latest[number % latest.size()]);
}

__attribute__((noinline)) static void reply(int client, long number, size_t length) {
    char *text = static_cast<char *>(malloc(64));
    if (write(client, text, snprintf(text, 64, "%zu\n", length)) < 0)
        abort();
    if (number % 10 != 0)
        free(text);
}

// An interrupted call is fatal here, so that a check which disturbs one is noticed.
static void serve(int client) {
    static long count;
    char request[256] = "";
    for (pollfd ready{client, POLLIN, 0}; poll(&ready, 1, 60000) == 1;) {
        ssize_t length = read(client, request, sizeof request - 1);
        if (length == 0 && close(client) == 0)
            return;
        if (length < 0)
            break;
        request[length] = 0;
        std::lock_guard<std::mutex> lock(mutex);
        remember_session(++count, request);
        log_request(count, request);
        reply(client, count, length);
    }
    abort();
}

int main() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (sockaddr *)&address, size) || listen(listener, 16) ||
        getsockname(listener, (sockaddr *)&address, &size))
        abort();
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    for (pollfd ready{listener, POLLIN, 0}; poll(&ready, 1, 60000) == 1;)
        std::thread(serve, accept(listener, nullptr, nullptr)).detach();
    abort();
}
