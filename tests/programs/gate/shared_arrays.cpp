// Two wrong deletes whose innermost frames, without optimisation, are the same library code.
#include <memory>

void old_mistake() { std::shared_ptr<int> numbers(new int[3]); }

void new_mistake() { std::shared_ptr<int> numbers(new int[5]); }

int main(int count, char **) {
    old_mistake();
    if (count > 1)
        new_mistake();
    return 0;
}
