// Parses 2,000 settings at start-up, with the usual temporaries, and then only looks them up.
#include <map>
#include <sstream>
#include <string>

static std::map<std::string, std::string> settings;

static std::string key_for(int host) {
    return "upstream.host" + std::to_string(host) + ".address";
}

static void load(const std::string &text) {
    std::istringstream input(text);
    for (std::string line; std::getline(input, line);) {
        size_t equals = line.find('=');
        settings[line.substr(0, equals)] = line.substr(equals + 1);
    }
}

int main() {
    std::string text;
    for (int host = 0; host < 2000; host++)
        text += key_for(host) + "=backend-" + std::to_string(host) + ".example\n";
    load(text);
    size_t routed = 0;
    for (int request = 0; request < 40000; request++)
        routed += settings.at(key_for(request * 13 % 2000)).size();
    return routed == 0;
}
