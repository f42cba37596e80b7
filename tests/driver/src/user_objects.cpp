// User objects, whose destructor runs when neither the program nor a graph has a reference.
#include "streams.h"

namespace driver {
namespace {

struct UserObject : Object {
    using Handle = CUuserObject;
    void *data = nullptr;
    CUhostFn destructor = nullptr;
    unsigned references = 0;
};

void drop_references(UserObject &released, unsigned count) {
    require(count > 0 && count <= released.references);
    released.references -= count;
    if (released.references == 0) {
        released.destructor(released.data);
        destroy(released);
    }
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuUserObjectCreate(CUuserObject *out, void *data, CUhostFn destructor, unsigned count,
                            unsigned flags) {
    return entry([&] {
        require(out && destructor && count > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
        UserObject &made = create<UserObject>(nullptr);
        made.data = data;
        made.destructor = destructor;
        made.references = count;
        *out = handle(&made);
    });
}

CUresult cuUserObjectRetain(CUuserObject name, unsigned count) {
    return entry([&] { object<UserObject>(name).references += count; });
}

CUresult cuUserObjectRelease(CUuserObject name, unsigned count) {
    return entry([&] { drop_references(object<UserObject>(name), count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject name, unsigned count, unsigned flags) {
    return entry([&] {
        Recording &recording = recording_of(graph);
        UserObject &retained = object<UserObject>(name);
        retained.references += flags & CU_GRAPH_USER_OBJECT_MOVE ? 0 : count;
        auto release = [count](UserObject *held) { drop_references(*held, count); };
        recording.user_objects.emplace_back(&retained, release);
    });
}
