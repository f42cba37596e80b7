// Each line that ends in "at fault" must head exactly one finding, however this is optimised.
#include "case.h"

#define CALLED __attribute__((noinline))

static volatile int fails = 1;
static void *volatile sink;

CALLED static void show(const void *block) { sink = (void *)block, sink = NULL; }

// Wrappers, which the compiler may inline.

static void *grab(size_t size) {
    void *block = malloc(size);
    if (!block)
        abort();
    return block;
}

static char *copy_text(const char *text) {
    size_t size = strlen(text) + 1;
    return memcpy(grab(size), text, size);
}

CALLED static void *with_header(size_t size) {
    size_t *block = malloc(size + 16);
    if (!block)
        return NULL;
    block[0] = size;
    return block + 2;
}

CALLED static int aligned(void **out, size_t size) {
    int status = posix_memalign(out, 64, size);
    NO_TAIL_CALL();
    return status;
}

CALLED static void *aligned_or_null(size_t size) {
    void *block;
    return aligned(&block, size) == 0 ? block : NULL;
}

CALLED static void behind_wrappers(void) {
    show(grab(100));            // at fault
    show(grab(100));            // at fault
    show(copy_text("one"));     // at fault
    show(copy_text("two"));     // at fault
    show(with_header(10));      // at fault
    show(with_header(10));      // at fault
    show(aligned_or_null(64));  // at fault
    show(aligned_or_null(64));  // at fault
    NO_TAIL_CALL();
}

// A type with a constructor that cleans up after itself, and a destructor that forgets a field.

struct item {
    struct item *next;
    char *name;
};

CALLED static void item_free(struct item *item) { free(item); }

CALLED static int item_check(const struct item *item) { return item->next == (void *)&fails; }

CALLED static struct item *item_new(void) {
    struct item *item = grab(sizeof *item);
    item->next = NULL, item->name = NULL;
    if (item_check(item)) {
        item_free(item);
        return NULL;
    }
    return item;
}

CALLED static void item_set_name(struct item *item, const char *name) {
    item->name = copy_text(name); // at fault
}

CALLED static void names_items(void) {
    struct item *one = item_new(), *other = item_new();
    item_set_name(one, "one");
    item_set_name(other, "other");
    item_free(one);
    item_free(other);
}

CALLED static void forgets_items(void) {
    struct item *first = item_new(); // at fault
    first->next = item_new();
    item_set_name(first->next, "held by the first");
    show(first);
    struct item *second = item_new(); // at fault
    if (fails)
        return;
    item_free(second);
}

// Functions that are at fault themselves, whoever calls them.

CALLED static struct item *parse(void) {
    struct item *item = item_new(); // at fault
    if (!item || fails)
        return NULL;
    return item;
}

CALLED static char *render(void) {
    char *scratch = grab(50); // at fault
    strcpy(scratch, "text");
    show(scratch);
    return copy_text(scratch);
}

CALLED static void leaves_it_in_the_result_register(void) {
    *(volatile char *)malloc(7) = 0; // at fault
}

CALLED static void calls_faulty_functions(void) {
    show(parse());
    show(parse());
    free(render());
    free(render());
    leaves_it_in_the_result_register();
    leaves_it_in_the_result_register();
    NO_TAIL_CALL();
}

// A reference that is never dropped is no fault of the callers that drop theirs.

struct counted {
    int references;
};

CALLED static struct counted *counted_new(void) {
    struct counted *it = grab(sizeof *it); // at fault
    it->references = 2;
    return it;
}

static inline void counted_unref(struct counted *it) {
    if (it && --it->references == 0)
        free(it);
}

CALLED static void drops_its_references(void) {
    struct counted *one = counted_new();
    show(one);
    counted_unref(one);
    struct counted *other = counted_new();
    show(other);
    counted_unref(other);
    // With so many lost, these are taken to have the same cause.
    show(counted_new());
    show(counted_new());
    show(counted_new());
    show(counted_new());
    NO_TAIL_CALL();
}

// A container whose users must clean up.

struct buffer {
    size_t length;
    char *bytes;
};

CALLED static void buffer_add(struct buffer *buffer, char byte) {
    buffer->bytes = realloc(buffer->bytes, buffer->length + 1);
    buffer->bytes[buffer->length++] = byte;
}

CALLED static void forgets_buffers(void) {
    struct buffer one = {0, NULL}, other = {0, NULL};
    buffer_add(&one, 'a');   // at fault
    buffer_add(&other, 'b'); // at fault
    NO_TAIL_CALL();
}

int main(void) {
    run(behind_wrappers);
    run(names_items);
    run(forgets_items);
    run(calls_faulty_functions);
    run(drops_its_references);
    run(forgets_buffers);
}
