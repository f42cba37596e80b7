// In C++11 `delete` names no size, so a missing virtual destructor causes no error of its own.
//
// $ g++ -g -O1 -std=c++11 -w $SOURCE -o app
// $ report-cli gate -- ./app
//   status 1
//   findings 1
//   has container was never destroyed
//   has Of these: 800 bytes .* in Table::Table\(std::map<std::string, int> const&\)
// $ report-cli gate --explain -- ./app
//   status 1
//   findings 1
//   has ^  A missing virtual destructor
//   lacks ^.{160}
// $ g++ -g -O1 -std=c++11 -DFIXED $SOURCE -o app && report-cli gate --explain -- ./app
#include <map>
#include <string>
#include <vector>

struct Source {
    virtual void refresh() {}
#ifdef FIXED
    virtual ~Source() {}
#endif
};

struct Table : Source {
    std::vector<int> keys, values;
    __attribute__((noinline)) Table(const std::map<std::string, int> &) {
        keys.resize(100);
        values.resize(200);
    }
};

Source *volatile source;

int main() {
    source = new Table({});
    delete source;
    source = new Table({});
    delete source;
}
