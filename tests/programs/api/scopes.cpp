// Named tests. Each block that is left has a size of its own, by which the dump's records are found.
// A second argument of "busy" frees many blocks first, and "unnamed" plays it with no scope.
#include "../cuda/scenes.h"
#include <leakshim.h>
#include <string>
#include <utility>

static bool is_named = true;

HELPER void begin(const char *name) {
    CHECK(!is_named || leakshim_scope_begin(name) == LEAKSHIM_OK);
}

HELPER void end() { CHECK(!is_named || leakshim_scope_end() == LEAKSHIM_OK); }

HELPER void begin_numbered(int number) {
    char name[32];
    snprintf(name, sizeof name, "test %d", number);
    begin(name);
}

static void *volatile held[100000];

SCENE(nesting) {
    CHECK(leakshim_scope_end() == LEAKSHIM_UNKNOWN);
    lose(1);
    begin("outer");
    lose(2);
    begin("inner");
    lose(3);
    begin("");
    lose(4);
    end();
    begin(NULL);
    lose(5);
    end();
    end();
    lose(6);
    end();
    CHECK(leakshim_scope_end() == LEAKSHIM_UNKNOWN);
    lose(7);
    begin("clean");
    free(block(99));
    end();
    begin("inner");
    lose(8);
}

SCENE(routes) {
    held[0] = block(10);
    held[1] = block(11);
    begin("first");
    // The next test gets these addresses again.
    for (int i = 0; i < 20000; i++)
        free(block(12));
    held[0] = realloc(held[0], 13);
    CHECK(!realloc(held[1], opaque_size(-1UL / 2)));
    held[2] = block(14);
    CHECK(leakshim_ignore(block(15)) == LEAKSHIM_OK);
    end();
    lose(12);
    begin("second");
    held[2] = realloc(held[2], 16);
    opaque(calloc(17, 1));
    opaque(new char[18]);
    opaque(memalign(64, 19));
    lose(5000);
    lose(1 << 20);
    pthread_join(start_thread_at([](void *) { return run([] { lose(20); }), (void *)NULL; }), NULL);
    end();
}

SCENE(driver) {
    use_device(0);
    for (int number = 1; number <= 2; number++) {
        begin_numbered(number);
        void *pinned;
        buffer(100 * number), new_stream();
        OK(cuMemAllocHost_v2(&pinned, 10 * number));
        held[number] = new char[number];
        end();
    }
    begin("releases");
    for (int number = 1; number <= 2; number++)
        free(held[number]);
    end();
}

SCENE(odd_names) {
    std::string name(100000, 'x');
    begin(name.c_str());
    name.assign("caf\xe9 \"\n");
    lose(1);
    begin(name.c_str());
    lose(2);
}

SCENE(too_many_names) {
    std::string name(16 << 10, ' ');
    begin("outer");
    int status = LEAKSHIM_OK;
    for (int number = 0; status == LEAKSHIM_OK; number++) {
        name.replace(0, 6, std::to_string(100000 + number));
        if ((status = leakshim_scope_begin(name.c_str())) != LEAKSHIM_OK)
            lose(1);
        end();
    }
    CHECK(status == LEAKSHIM_UNABLE);
    lose(2);
}

SCENE(forks) {
    begin("before");
    held[0] = block(1);
    begin("forking");
    pid_t child = fork();
    if (child == 0) {
        held[1] = block(2);
        end();
        held[2] = block(3);
        begin("child");
        held[3] = block(4);
        _exit(0);
    }
    await_child(child, 0);
    printf("%d", child);
    held[1] = block(5);
}

template <int number> HELPER void use_stack() {
    free(block(24 + number % 100));
    NO_TAIL_CALL();
}

template <int... numbers> HELPER void use_stacks(std::integer_sequence<int, numbers...>) {
    (use_stack<numbers>(), ...);
}

FRAME void lose_in_last_test() {
    lose(77); // @last
    NO_TAIL_CALL();
}

// Six million pairs of a stack and a test: three times as many as there are ids for stacks.
SCENE(large_suite) {
    for (auto &place : held)
        place = block(32);
    for (int number = 1; number <= 20000; number++) {
        begin_numbered(number);
        use_stacks(std::make_integer_sequence<int, 300>());
        if (number == 20000)
            lose_in_last_test();
        end();
    }
    NO_TAIL_CALL();
}

// Each test adds to a cache and to a buffer, and loses a cycle that the test before it began.
SCENE(steady_work) {
    for (int number = 0; number < 400; number++) {
        begin_numbered(number);
        for (int i = 0; i < 200; i++)
            free(block(40));
        held[0] = block_holding(1000, held[0]);
        held[1] = realloc(held[1], 1000 * (number + 1));
        if (held[2])
            *(void **)held[2] = block_holding(48, held[2]);
        held[2] = block(64);
        free(opaque(new int));
        end();
    }
}

int main(int count, char **argv) {
    const char *manner = count > 2 ? argv[2] : "";
    is_named = strcmp(manner, "unnamed") != 0;
    for (int i = 0; i < 60000 && strcmp(manner, "busy") == 0; i++)
        free(block(24));
    return play(argv[1]);
}
