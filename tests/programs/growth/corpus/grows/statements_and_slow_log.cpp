// A database client prepares a statement for each distinct SQL text, literals included, and
// keeps a note of every slow query. The two grow independently, and neither has a limit.
// holder: prepared
// holder: slow_queries
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

struct Statement {
    std::vector<int> bytecode;
    std::vector<std::string> columns{"customer_display_name", "outstanding_balance"};
};

static std::map<std::string, std::unique_ptr<Statement>> prepared;
static std::list<std::string> slow_queries;

static void execute(const std::string &sql, int milliseconds) {
    auto &statement = prepared[sql];
    if (!statement) {
        statement = std::make_unique<Statement>();
        for (char letter : sql) statement->bytecode.push_back(letter);
    }
    if (milliseconds > 75) slow_queries.push_back(std::to_string(milliseconds) + " ms: " + sql);
}

int main() {
    for (int id = 0; id < 6000; id++)
        execute("select * from customers where id = " + std::to_string(id), id * 31 % 100);
}
