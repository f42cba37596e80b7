// Shapes of program that are hard on a leak checker. Usage: shapes NAME PLUGIN
#include <condition_variable>
#include <cstdlib>
#include <dlfcn.h>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

#define NOINLINE __attribute__((noinline))

static void use(const void *memory) { asm volatile("" : : "g"(memory) : "memory"); }

#ifdef PLUGIN
extern "C" void run_plugin() { use(std::make_unique<char[]>(64).get()); }
#else
struct Term {
    std::unique_ptr<Term> operands[2];
};
using Owned = std::unique_ptr<Term>;

// Nearly every allocation has a stack that never comes again.
class Parser {
    const char *next;

    NOINLINE Owned operand() {
        if (*next++ == 'n')
            return std::make_unique<Term>();
        Owned bracketed = level<'|'>();
        next++;
        return bracketed;
    }

    template <char sign> NOINLINE Owned level() {
        auto tighter = [this] { return sign == '|' ? level<'&'>() : operand(); };
        Owned result = tighter();
        while (*next == sign) {
            next++;
            result.reset(new Term{{std::move(result), tighter()}});
        }
        return result;
    }

  public:
    Owned parse(const std::string &text) { return next = text.data(), level<'|'>(); }
};

static void append_formula(std::string &text, int levels, std::minstd_rand &dice) {
    if (levels == 0 || dice() % 8 == 0) {
        text += 'n';
        return;
    }
    for (char sign : {'[', dice() % 2 ? '|' : '&'}) {
        text += sign;
        append_formula(text, levels - 1, dice);
    }
    text += ']';
}

static void parser(const char *) {
    std::minstd_rand dice;
    for (int count = 0; count < 200; count++) {
        std::string text;
        append_formula(text, 16, dice);
        use(Parser().parse(text).get());
    }
}

NOINLINE static Owned full_tree(int height) {
    Owned top = std::make_unique<Term>();
    if (height > 0) {
        top->operands[0] = full_tree(height - 1);
        top->operands[1] = full_tree(height - 1);
    }
    return top;
}

// Two million blocks, each with a stack of its own, are still there at exit.
static void live_tree(const char *) {
    static Term *tree = full_tree(20).release();
    use(&tree);
}

static void short_threads(const char *) {
    auto index_words = [] {
        for (int pass = 0; pass < 10; pass++) {
            std::map<unsigned, std::string> words;
            for (unsigned word = 0; word < 2000; word++)
                words.emplace(word * 2654435761u, std::string(20 + word % 40, 'w'));
        }
    };
    for (int batch = 0; batch < 2; batch++) {
        std::thread workers[64];
        for (std::thread &worker : workers)
            worker = std::thread(index_words);
        for (std::thread &worker : workers)
            worker.join();
    }
}

// Each `dlclose` comes after many stacks have been recorded.
static void plugins(const char *path) {
    use(full_tree(15).get());
    for (int count = 0; count < 2000; count++) {
        void *library = dlopen(path, RTLD_NOW);
        ((void (*)())dlsym(library, "run_plugin"))();
        dlclose(library);
    }
}

// Large buffers, of which only the first byte is used.
static void sparse_buffers(const char *) {
    for (int pass = 0; pass < 5; pass++) {
        std::vector<std::unique_ptr<char[]>> buffers(10000);
        for (auto &buffer : buffers) {
            buffer.reset(new char[60000]);
            buffer[0] = 1;
        }
        use(buffers.data());
    }
}

// One thread allocates every block, and another frees it.
static void pipeline(const char *) {
    const int batches = 10000;
    std::mutex lock;
    std::condition_variable has_changed;
    std::vector<std::vector<std::string>> waiting;
    std::thread consumer([&] {
        for (int taken = 0; taken < batches;) {
            decltype(waiting) work;
            std::unique_lock guard(lock);
            has_changed.wait(guard, [&] { return !waiting.empty(); });
            work.swap(waiting);
            taken += work.size();
            has_changed.notify_one();
        }
    });
    for (int made = 0; made < batches; made++) {
        std::vector<std::string> batch;
        for (int message = 0; message < 1000; message++)
            batch.emplace_back(20 + message % 200, 'm');
        std::unique_lock guard(lock);
        has_changed.wait(guard, [&] { return waiting.size() < 32; });
        waiting.push_back(std::move(batch));
        has_changed.notify_one();
    }
    consumer.join();
}

int main(int, char **arguments) {
    const std::map<std::string, void (*)(const char *)> shapes = {
        {"parser", parser},   {"live_tree", live_tree},           {"short_threads", short_threads},
        {"plugins", plugins}, {"sparse_buffers", sparse_buffers}, {"pipeline", pipeline},
    };
    shapes.at(arguments[1])(arguments[2]);
}
#endif
