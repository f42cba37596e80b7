// Each dialog subscribes to theme changes and never unsubscribes. The callback keeps the
// dialog's state alive after it closes.
// holder: theme_listeners
#include <functional>
#include <memory>
#include <string>
#include <vector>

struct DialogState {
    std::string title;
    std::vector<unsigned> icon = std::vector<unsigned>(32 * 32);
    int theme = 0;
};

static std::vector<std::function<void(int)>> theme_listeners;

static void show_dialog(int number) {
    auto state = std::make_shared<DialogState>();
    state->title = "Properties of document " + std::to_string(number);
    theme_listeners.push_back([state](int theme) { state->theme = theme; });
}

int main() {
    for (int number = 1; number <= 600; number++) {
        show_dialog(number);
        if (number % 100 == 0)
            for (auto &listener : theme_listeners) listener(number / 100);
    }
}
