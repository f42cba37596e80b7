// Frames that are hard to unwind. Each scene loses 112 bytes in `plant`.
#include "scene.h"

#include <initializer_list>
#include <stdexcept>
#include <ucontext.h>

extern "C" void __register_frame(void *), __deregister_frame(void *);

FRAME void on_signal(int) { plant(); NO_TAIL_CALL(); }

FRAME void interrupted(int flags) {
    struct sigaction action = {};
    action.sa_handler = on_signal, action.sa_flags = flags;
    sigaction(SIGUSR1, &action, nullptr);
    raise(SIGUSR1);
    NO_TAIL_CALL();
}

SCENE(signal_frame) { interrupted(0); NO_TAIL_CALL(); }

SCENE(alternate_stack) {
    stack_t stack = {map_anonymous(1 << 16, MAP_PRIVATE), 0, 1 << 16};
    CHECK(sigaltstack(&stack, nullptr) == 0);
    interrupted(SA_ONSTACK);
    munmap(stack.ss_sp, stack.ss_size);
    stack.ss_flags = SS_DISABLE;
    CHECK(sigaltstack(&stack, nullptr) == 0);
}

FRAME void thrower() { throw std::runtime_error("unwinding"); }

FRAME void cleans_up() {
    struct Guard {
        ~Guard() { plant(); }
    } guard;
    thrower();
}

SCENE(during_exception) {
    try {
        cleans_up();
    } catch (const std::exception &) {
    }
}

// Generates in `page` a function that calls its argument from a frame of `size` bytes, and its table.
static unsigned char *generate(unsigned char *page, unsigned char size) {
#ifdef __aarch64__
    // stp x29, x30, [sp, #-size - 8]!; blr x0; ldp x29, x30, [sp], #size + 8; ret
    const unsigned words = size / 8 + 1;
    const unsigned code[] = {0xa9807bfd | (-words & 0x7f) << 15, 0xd63f0000, 0xa8c07bfd | words << 15, 0xd65f03c0};
    const unsigned char table[] = {
        // The common entry: absolute addresses; the frame is at sp, the return address in x30.
        20, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 30, 0x0c, 31, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        // The function's: its address, its length, and from the fourth byte on its size and x30's place.
        28, 0, 0, 0, 28, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, sizeof code, 0, 0, 0, 0, 0, 0, 0,
        0x44, 0x0e, static_cast<unsigned char>(size + 8), 0x9e, static_cast<unsigned char>(words - 1),
        0, 0, 0, 0, 0, 0, 0};
#else
    // sub $size, %rsp; call *%rdi; add $size, %rsp; ret
    const unsigned char code[] = {0x48, 0x83, 0xec, size, 0xff, 0xd7, 0x48, 0x83, 0xc4, size, 0xc3};
    const unsigned char table[] = {
        // The common entry: absolute addresses; the frame is at rsp + 8, the return address below.
        20, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1, 0, 0, 0, 0, 0, 0,
        // The function's: its address, its length, and its frame's size from the fourth byte on.
        28, 0, 0, 0, 28, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, sizeof code, 0, 0, 0, 0, 0, 0, 0,
        0x44, 0x0e, static_cast<unsigned char>(size + 8), 0, 0, 0, 0, 0, 0, 0, 0, 0};
#endif
    CHECK(mprotect(page, PAGE, PROT_READ | PROT_WRITE) == 0);
    memcpy(page, code, sizeof code);
    memcpy(page + 64, table, sizeof table);
    memcpy(page + 64 + 32, &page, sizeof page);
    CHECK(mprotect(page, PAGE, PROT_READ | PROT_EXEC) == 0);
    __builtin___clear_cache(page, page + sizeof code);
    return page + 64;
}

static volatile bool loses;

FRAME void from_generated_code() {
    void *pointer = block(112);
    if (!loses)
        free(pointer);
}

// The second function has the first one's address and another frame size.
SCENE(generated_code) {
    auto *page = static_cast<unsigned char *>(map_anonymous(PAGE, MAP_PRIVATE));
    for (unsigned char size : {24, 56}) {
        unsigned char *table = generate(page, size);
        __register_frame(table);
        loses = size == 56;
        reinterpret_cast<void (*)(void (*)())>(page)(from_generated_code);
        __deregister_frame(table);
    }
}

extern "C" void no_tables(void (*)()), wrong_tables(void (*)());
#ifdef __aarch64__
__asm__(".text\n"
        ".type no_tables, @function\n"
        "no_tables: stp x29, x30, [sp, #-48]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #48; ret\n"
        ".size no_tables, . - no_tables\n"
        ".type wrong_tables, @function\n"
        "wrong_tables: .cfi_startproc; stp x29, x30, [sp, #-16]!; .cfi_def_cfa x29, 16; .cfi_offset x30, -8\n"
        "mov x29, #0x1000; blr x0; ldp x29, x30, [sp], #16; ret; .cfi_endproc\n"
        ".size wrong_tables, . - wrong_tables\n");
#else
__asm__(".text\n"
        ".type no_tables, @function\n"
        "no_tables: push %rbp; mov %rsp, %rbp; sub $32, %rsp; call *%rdi; leave; ret\n"
        ".size no_tables, . - no_tables\n"
        ".type wrong_tables, @function\n"
        "wrong_tables: .cfi_startproc; push %rbp; .cfi_def_cfa %rbp, 16\n"
        "mov $0x1000, %ebp; call *%rdi; pop %rbp; ret; .cfi_endproc\n"
        ".size wrong_tables, . - wrong_tables\n");
#endif

SCENE(frame_pointer_only) { no_tables(plant); NO_TAIL_CALL(); }
SCENE(misleading_tables) { wrong_tables(plant); NO_TAIL_CALL(); }

SCENE(huge_frame) {
    char locals[1 << 20];
    opaque(locals), plant(), opaque(locals);
}

FRAME void recurse(int depth) {
    depth ? recurse(depth - 1) : plant();
    NO_TAIL_CALL();
}

SCENE(deep_recursion) { recurse(2000); NO_TAIL_CALL(); }

FRAME void branch(unsigned path, int depth);
FRAME void left(unsigned path, int depth) { branch(path, depth); NO_TAIL_CALL(); }
FRAME void right(unsigned path, int depth) { branch(path, depth); NO_TAIL_CALL(); }

FRAME void varying(unsigned path, int depth) {
    opaque(alloca(16 * (path % 5) + 1));
    branch(path, depth);
    NO_TAIL_CALL();
}

FRAME void branch(unsigned path, int depth) {
    if (depth == 0)
        free(block(24));
    else
        (path % 3 == 0 ? left : path % 3 == 1 ? right : varying)(path / 3, depth - 1);
    NO_TAIL_CALL();
}

// Thousands of stacks that share a call site and mostly a depth, each met many times.
SCENE(many_similar_stacks) {
    for (unsigned step = 0; step < 30000; step++)
        branch(step * 2654435761u % 6561, 8);
    plant();
    NO_TAIL_CALL();
}

FRAME void twice(int depth) {
    if (depth == 0)
        free(block(24));
    else
        twice(depth - 1), twice(depth - 1);
    NO_TAIL_CALL();
}

SCENE(millions_of_recursive_stacks) {
    twice(21);
    recurse(20);
    NO_TAIL_CALL();
}

// Each level is a function of its own, so there is no recursion to fold.
template <int depth> __attribute__((noipa)) static void twice_over() {
    if constexpr (depth == 0)
        free(block(24));
    else
        twice_over<depth - 1>(), twice_over<depth - 1>();
    NO_TAIL_CALL();
}

// More stacks than there are ids, and then a deep one.
SCENE(millions_of_stacks) {
    twice_over<21>();
    recurse(20);
    NO_TAIL_CALL();
}

static void on_tiny_stack() { opaque(malloc(112)); }

// Two kilobytes above a guard page.
SCENE(tiny_stack) {
    static ucontext_t outer, inner;
    auto *area = static_cast<char *>(map_anonymous(2 * PAGE, MAP_PRIVATE));
    CHECK(mprotect(area, PAGE, PROT_NONE) == 0 && getcontext(&inner) == 0);
    free(block(8));
    inner.uc_stack = {area + PAGE, 0, 2048}, inner.uc_link = &outer;
    makecontext(&inner, on_tiny_stack, 0);
    CHECK(swapcontext(&outer, &inner) == 0 && munmap(area, 2 * PAGE) == 0);
}
