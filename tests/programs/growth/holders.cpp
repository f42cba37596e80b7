// Caches that grow, each held in another way. The argument says how the program ends.
#include <cstdlib>
#include <cstring>
#include <error.h>
#include <list>
#include <map>
#include <memory>
#include <pthread.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <unordered_map>
#include <vector>

struct Entry {
    Entry() : payload(new char[1000]) {} // @payload
    std::unique_ptr<char[]> payload;
};

struct Link {
    Link *next;
};

const int ROUNDS = 100;
Link *chain;
static void *table[ROUNDS];
thread_local std::list<int> recent;
static pthread_barrier_t turn;

__attribute__((noinline)) void remember(int key, const char *) {
    static std::map<int, std::unique_ptr<Entry>> entries;
    entries[key].reset(new Entry);
}

static void *worker(void *) {
    pthread_setname_np(pthread_self(), "collector");
    std::unordered_map<int, int> seen;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&turn);
        seen[round] = round; // @seen
        pthread_barrier_wait(&turn);
    }
    pause();
    return (void *)seen.size();
}

int main(int, char **argv) {
    void *volatile *mapped = (void **)mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t thread;
    pthread_barrier_init(&turn, nullptr, 2);
    pthread_create(&thread, nullptr, worker, nullptr);
    for (int round = 0; round < ROUNDS; round++) {
        remember(round, "");
        chain = new Link{chain};                        // @chain
        ((void *volatile *)table)[round] = malloc(300); // @table
        recent.push_back(round);                        // @recent
        mapped[round] = malloc(500);                    // @mapped
        void *volatile lost = malloc(700);              // @lost
        lost = nullptr;
        (void)lost;
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
    }
    if (!strcmp(argv[1], "exit"))
        exit(3);
    if (!strcmp(argv[1], "error"))
        error(3, 0, "giving up");
    if (!strcmp(argv[1], "_exit"))
        _exit(3);
    return 3;
}
