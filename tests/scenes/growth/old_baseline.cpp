// A baseline of version 1 names only the sites that grew by themselves. It still excuses their holder,
// which also has an array that was enlarged a few times, but not a second holder.
//
// $ g++ -g -O0 $SOURCE -o app
// $ printf 'leakshim-baseline 1\n\nhost growing: 6000 bytes in 12 blocks\n  at operator new[]\n' > known
// $ printf '  by remember (old_baseline.cpp)\n  by main (old_baseline.cpp)\n' >> known
// $ report-cli gate --fail-on-growth --baseline=known -- ./app
//   has 1 in the baseline
// $ report-cli gate --fail-on-growth --baseline=known -- ./app both
//   status 1
//   findings 1
//   has error: global second keeps growing
#include <vector>

std::vector<char *> *first = new std::vector<char *>;
char *second[12];

void remember() { first->push_back(new char[500]); }

int main(int argc, char **) {
    for (int round = 0; round < 12; round++) {
        remember();
        if (argc > 1) second[round] = new char[900];
        delete new int;
    }
}
