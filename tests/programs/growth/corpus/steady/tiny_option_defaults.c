// Sets four options, prints one line and exits. The few strings that it keeps are a fixed cost.
#include <stdio.h>
#include <string.h>

struct { char *program, *language, *format, *greeting; } options;

static void set_defaults(void) {
    options.program = strdup("greet");
    options.language = strdup("en");
    options.format = strdup("plain");
    options.greeting = strdup("hello");
}

int main(void) {
    set_defaults();
    printf("%s: %s\n", options.program, options.greeting);
    return 0;
}
