// Registers 15 commands, one a line, and then runs a script of them. The table is complete
// before the first command runs.
#include <functional>
#include <map>
#include <string>

struct Command {
    std::string help;
    std::function<long(long)> run;
};

static std::map<std::string, Command> commands;

static void define(const std::string &name, std::function<long(long)> run) {
    commands[name] = {"usage: " + name + " (applies to the current value)", std::move(run)};
}

int main() {
    define("increment", [](long x) { return x + 1; });
    define("decrement", [](long x) { return x - 1; });
    define("double", [](long x) { return x * 2; });
    define("triple", [](long x) { return x * 3; });
    define("halve", [](long x) { return x / 2; });
    define("negate", [](long x) { return -x; });
    define("square", [](long x) { return x * x; });
    define("cube", [](long x) { return x * x * x; });
    define("invert", [](long x) { return ~x; });
    define("absolute", [](long x) { return x < 0 ? -x : x; });
    define("parity", [](long x) { return x & 1; });
    define("low-byte", [](long x) { return x & 255; });
    define("last-digit", [](long x) { return x % 10; });
    define("round", [](long x) { return x / 10 * 10; });
    define("keep", [](long x) { return x; });
    const char *script[] = {"increment", "square", "triple", "halve", "low-byte"};
    long value = 1;
    for (int step = 0; step < 2000; step++) {
        std::string line = std::string(script[step % 5]) + " # step " + std::to_string(step);
        value = commands.at(line.substr(0, line.find(' '))).run(value);
    }
    return value < 0;
}
