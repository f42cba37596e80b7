// Containers that are filled from many lines, so that no one stack grows. The bounded cache and the
// batch are their clean twins.
//
// $ for level in 0 2; do g++ -g -O$level $SOURCE -o app$level; done
// $ for level in 0 2; do report-cli gate --fail-on-growth -- ./app$level cache; done
//   status 1
//   findings 1
//   has (?s)(error: static plans keeps growing, by 4,064 bytes with each of 32 steps.*){2}
// $ report-cli gate --fail-on-growth -- ./app2 vector
//   status 1
//   has error: static samples keeps growing, to [\d,]+ bytes
// $ report-cli gate --fail-on-growth -- ./app2 realloc
//   status 1
//   has error: static text keeps growing, to 3,200 bytes in 32 steps
// $ for app in app0 app2; do report-cli gate --fail-on-growth=all -- ./$app bounded || exit; done
//   lacks note:
// $ for app in app0 app2; do report-cli gate --fail-on-growth=all -- ./$app batch || exit; done
//   lacks note:
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

static std::map<int, std::vector<char>> plans;
static std::vector<long> samples;
static char *text;
static std::string mode;
static int calls;

__attribute__((noinline)) static void call() {
    void *volatile scratch = malloc(700);
    free(scratch);
    calls++;
    if (mode == "vector") {
        for (int i = 0; i < 8; i++) samples.push_back(i);
    } else if (mode == "realloc") {
        text = static_cast<char *>(realloc(text, 100 * calls));
        memset(text, 'x', 100 * calls);
    } else {
        if (mode == "bounded") plans.erase(calls - 14);
        if (mode == "batch" && calls % 11 == 1) plans.clear();
        plans[calls].resize(4000);
    }
}

#define EIGHT_CALLS call(), call(), call(), call(), call(), call(), call(), call()

int main(int, char **argv) {
    mode = argv[1];
    EIGHT_CALLS;
    EIGHT_CALLS;
    EIGHT_CALLS;
    EIGHT_CALLS;
    return calls != 32;
}
