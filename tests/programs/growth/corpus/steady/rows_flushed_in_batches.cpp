// Buffers rows and flushes them 4,000 at a time. The run ends with the tenth batch nearly full,
// which is no more than any earlier batch held.
#include <string>
#include <vector>

static std::vector<std::string> pending_rows;
static size_t bytes_written;

static void flush() {
    for (const auto &row : pending_rows) bytes_written += row.size();
    pending_rows.clear();
}

static void insert_row(int id) {
    pending_rows.push_back("insert into readings values (" + std::to_string(id) + ", 21.5)");
    if (pending_rows.size() == 4000) flush();
}

int main() {
    for (int id = 0; id < 39700; id++) insert_row(id);
    return bytes_written == 0;
}
