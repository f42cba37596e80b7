// Each line that ends in "at fault" must head exactly one finding, however this is optimised.
#include "case.h"
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#define CALLED __attribute__((noinline))

static void *volatile sink;

CALLED static void show(const void *block) { sink = (void *)block, sink = nullptr; }

// A missing destructor is the class's fault, and not that of each user.
struct Matrix {
    float *cells;
    Matrix(int count) : cells(new float[count]) {} // at fault
};

CALLED static void uses_matrices() {
    Matrix one(4);
    show(one.cells);
    Matrix other(9);
    show(other.cells);
    NO_TAIL_CALL();
}

// The containers' nodes point back into these, which makes no cycle of owners.
struct Model {
    std::list<int> order{1};
    std::map<int, std::string> names{{1, std::string(40, 'x')}};
};

CALLED static Model *load() { return new Model; }

CALLED static void forgets_models() {
    show(load()); // at fault
    show(load()); // at fault
    NO_TAIL_CALL();
}

// Two hierarchies without a virtual destructor are two faults.
struct Shape {
    virtual void draw() {}
};
struct Polygon : Shape {
    std::vector<int> xs, ys;
    CALLED Polygon() {
        xs.resize(100); // at fault
        ys.resize(10);
    }
};
struct Codec {
    virtual void run() {}
};
struct Zip : Codec {
    char *window;
    CALLED Zip() : window(new char[300]) {} // at fault
    ~Zip() { delete[] window; }
};

CALLED static void deletes_through_bases() {
    for (int round = 0; round < 3; round++) {
        std::unique_ptr<Shape> shape(new Polygon);
        std::unique_ptr<Codec> codec(new Zip);
        show(shape.get()), show(codec.get());
    }
    Shape *shape = new Polygon;
    show(shape);
    delete shape;
    NO_TAIL_CALL();
}

// One wrong release, whoever asks for it; and two behind one wrapper.
CALLED static void discard(int *array) {
    delete array; // at fault
    NO_TAIL_CALL();
}

CALLED static void checked_free(void *block) {
    free(block);
    NO_TAIL_CALL();
}

CALLED static void releases_wrongly() {
    discard((int *)opaque(new int[2]));
    discard((int *)opaque(new int[3]));
    checked_free(opaque(new int));  // at fault
    checked_free(opaque(new long)); // at fault
    NO_TAIL_CALL();
}

struct Task {
    std::shared_ptr<Task> self;
};

CALLED static void owns_itself() {
    auto task = std::make_shared<Task>(); // at fault
    task->self = task;
}

int main() {
    run(uses_matrices);
    run(forgets_models);
    run(deletes_through_bases);
    run(releases_wrongly);
    run(owns_itself);
}
