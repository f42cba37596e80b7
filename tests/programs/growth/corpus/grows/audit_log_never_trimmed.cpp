// Moves money between a fixed set of accounts. Every transfer adds a line to an audit log that
// is never written out or trimmed.
// holder: bank
#include <random>
#include <string>
#include <vector>

class Bank {
public:
    void transfer(int from, int to, long amount) {
        balances[from] -= amount;
        balances[to] += amount;
        audit.push_back("moved " + std::to_string(amount) + " from account " +
                        std::to_string(from) + " to account " + std::to_string(to));
    }

private:
    std::vector<long> balances = std::vector<long>(500, 10000);
    std::vector<std::string> audit;
};

Bank bank;

int main() {
    std::mt19937 random(2);
    for (int i = 0; i < 20000; i++) {
        int from = random() % 500, to = random() % 500;
        bank.transfer(from, to, random() % 100);
    }
}
