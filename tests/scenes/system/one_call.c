// What one call loses is one finding, whatever its kinds. A descriptor that is opened once on the
// way is a finding of its own.
//
// $ gcc -g -O1 $SOURCE -o app
// $ report-cli gate --track-fds -- ./app
//   status 1
//   findings 2
//   has error: .* in count_entries\n(.*\n){1,6}.*With it: 10 descriptors were never closed
//   has error: .* in serve\n(.*\n){1,9}.*With it: 10 descriptors were never closed
//   has With it: 655,360 bytes in 10 mappings are indirectly lost
//   has note: 1 descriptors were never closed, in open_log
//   lacks note: (?!1 descriptors)
// $ report-cli gate --fail-on=descriptors,mappings -- ./app
//   status 1
//   findings 3
// $ report-cli gate --fail-on=descriptors,mappings -- ./app clean
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define APART __attribute__((noipa)) static
enum { BUFFER = 64 << 10 };
static int is_clean, log_file;

struct connection {
    int socket;
    void *buffer;
};

APART void count_entries(void) {
    DIR *folder = opendir("/");
    while (readdir(folder)) {}
    if (is_clean) closedir(folder);
}

APART void open_log(void) {
    if (!log_file) log_file = open("/dev/null", O_WRONLY);
}

APART struct connection *connect_to(void) {
    open_log();
    struct connection *it = malloc(sizeof *it);
    it->socket = socket(AF_UNIX, SOCK_STREAM, 0);
    it->buffer = mmap(NULL, BUFFER, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return it;
}

APART void serve(void) {
    struct connection *it = connect_to();
    if (is_clean) close(it->socket), munmap(it->buffer, BUFFER), free(it);
}

int main(int argc, char **argv) {
    is_clean = argc > 1;
    for (int i = 0; i < 10; i++) count_entries(), serve();
    if (is_clean) close(log_file);
}
