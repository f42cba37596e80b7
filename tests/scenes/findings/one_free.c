// A destructor that forgets a field loses blocks from two lines. --explain joins them, and keeps
// apart what another destructor loses through the same wrapper.
//
// $ gcc -g -O0 $SOURCE -o app
// $ report-cli gate -- ./app
//   status 1
//   findings 3
// $ report-cli gate --explain -- ./app
//   status 1
//   findings 2
//   has Of these: 6 bytes .* in user_rename
//   has by user_free
#include <stdlib.h>
#include <string.h>

struct user { char *name; };
struct group { char *title; };

static void *checked_alloc(size_t size) { return calloc(1, size); }
static void checked_free(void *block) { free(block); }

static struct user *user_new(void) { return checked_alloc(sizeof(struct user)); }
static void user_rename(struct user *user) { user->name = strdup("first"); }
static void user_load(struct user *user) { user->name = strdup("the second"); }
static void user_free(struct user *user) { checked_free(user); }
static struct group *group_new(void) { return checked_alloc(sizeof(struct group)); }
static void group_free(struct group *group) { checked_free(group); }

int main(void) {
    struct user *one = user_new(), *other = user_new();
    struct group *group = group_new();
    user_rename(one);
    user_load(other);
    group->title = strdup("staff");
    user_free(one);
    user_free(other);
    group_free(group);
}
