// Draws text, rasterising each glyph at each size on first use. With 95 glyphs and four sizes
// the memo table soon holds them all.
#include <map>
#include <random>
#include <string>
#include <vector>

static const std::vector<unsigned char> &glyph(char letter, int size) {
    static std::map<std::pair<char, int>, std::vector<unsigned char>> bitmaps;
    auto &bitmap = bitmaps[{letter, size}];
    if (bitmap.empty())
        for (int pixel = 0; pixel < size * size; pixel++) bitmap.push_back(pixel * letter);
    return bitmap;
}

int main() {
    const int sizes[] = {12, 16, 24, 48};
    std::mt19937 random(24);
    size_t pixels = 0;
    for (int row = 0; row < 6000; row++) {
        std::string line;
        while (line.size() < 60) line += char(' ' + random() % 95);
        for (char letter : line) pixels += glyph(letter, sizes[row % 4]).size();
    }
    return pixels == 0;
}
