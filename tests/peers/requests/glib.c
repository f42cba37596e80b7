// Loses GLib's slices, and objects with private data, which GObject announces to Valgrind in two
// parts. With an argument it loses nothing.
#include <gio/gio.h>

#define APART __attribute__((noinline)) static

static int is_clean;
static GObject *volatile kept;

APART void list(void) {
    GList *list = NULL;
    for (int index = 0; index < 20; index++) list = g_list_prepend(list, g_strdup_printf("%d", index));
    if (is_clean) g_list_free_full(list, g_free);
}

APART void table(void) {
    GHashTable *table = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_add(table, g_strdup("key"));
    if (is_clean) g_hash_table_unref(table);
}

APART void stream(void) {
    GInputStream *stream = g_memory_input_stream_new_from_data(g_strdup("data"), 4, g_free);
    if (is_clean) g_object_unref(stream);
}

static gpointer churn(gpointer result) {
    for (int round = 0; round < 500; round++) g_object_unref(g_memory_input_stream_new());
    return result;
}

int main(int count, char **words) {
    (void)words;
    is_clean = count > 1;
    kept = G_OBJECT(g_cancellable_new());
    GThread *threads[] = {g_thread_new("one", churn, NULL), g_thread_new("two", churn, NULL)};
    g_thread_join(threads[0]);
    g_thread_join(threads[1]);
    list();
    table();
    stream();
    stream();
}
