/* Calls all of leakshim.h, in C89 that is also C++98, and prints what it was told. */
#include <leakshim.h>
#include <stdio.h>

static void visit(const leakshim_event *event, void *count) { *(int *)count += event->size == 77; }
static void collect(const leakshim_pressure *pressure, void *count) {
    *(int *)count += pressure->reason == LEAKSHIM_ABOVE_SOFT_MAX;
}
static int take(const leakshim_error *error, void *data) { return error && data; }
static void count_call(void *count) { ++*(int *)count; }

int main(void) {
    leakshim_totals totals;
    leakshim_usage usage;
    int visits = 0, collections = 0, calls = 0;
    char *block;
    memset(&totals, 1, sizeof totals);
    memset(&usage, 1, sizeof usage);
    errno = 42;
    printf("present %d,", leakshim_is_present() * (errno == 42) - (errno != 42));
    printf(" %d", leakshim_add_visitor(visit, &visits));
    printf(" %d", leakshim_set_error_handler(take, NULL));
    printf(" %d", leakshim_set_gc_handler(collect, &collections));
    printf(" %d", leakshim_set_soft_max(LEAKSHIM_HOST, 1));
    block = (char *)leakshim_allocate(77);
    block[0] = 'x';
    block = (char *)leakshim_reallocate(block, 100);
    printf(" %d", leakshim_remove_visitor(visit, &visits));
    printf(" %d", leakshim_ignore(block));
    printf(" %d", leakshim_ignore_begin());
    printf(" %d", leakshim_ignore_end());
    printf(" %d", leakshim_scope_begin("name"));
    printf(" %d", leakshim_scope_end());
    printf(" %d", leakshim_check(&totals));
    printf(" %d", leakshim_snapshot(NULL, NULL));
    printf(" %d", leakshim_check_call(count_call, &calls, NULL));
    printf(" %d", leakshim_reset_peak(LEAKSHIM_HOST));
    printf(" %d", leakshim_get_usage(LEAKSHIM_HOST, &usage));
    printf(", guards %d %d", leakshim_check_header(block), leakshim_check_footer(&calls));
    printf(" %d", leakshim_check_all_guards());
    printf(", sizes %d %d", (int)leakshim_requested_size(block),
           leakshim_allocated_size(block) >= 100);
    printf(", figures %d %d", (int)totals.host.reachable.bytes, usage.live != 0);
    printf(", pool %d", leakshim_pool_create(&calls, LEAKSHIM_HOST));
    printf(" %d", leakshim_pool_records(&calls, &calls, sizeof calls));
    printf(" %d", leakshim_pool_alloc(&calls, block, 8) == block);
    printf(" %d", leakshim_pool_free(&calls, block));
    printf(" %d", leakshim_pool_refused(&calls, 8));
    printf(" %d", leakshim_pool_reset(&calls));
    printf(" %d", leakshim_pool_destroy(&calls));
    printf(", poll %d", leakshim_poll());
    printf(", calls %d %d %d %c\n", visits, collections, calls, block[0]);
    free(block);
#ifdef __cplusplus
    leakshim::ignore_scope scope;
#endif
    return 0;
}
