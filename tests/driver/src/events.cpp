// Events, which order one stream after another and bring it into the other's capture.
#include "streams.h"

namespace driver {
namespace {

struct Event : Object {
    using Handle = CUevent;
    Mark mark{};
    uint64_t capture_id = 0;
};

Event &event_to_await(CUevent name) {
    Event &event = object<Event>(name);
    if (Capture *capture = capture_with_id(event.capture_id)) {
        capture->invalidated = true;
        throw Failure{CUDA_ERROR_CAPTURED_EVENT};
    }
    forbid_during_strict_capture();
    return event;
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuEventCreate(CUevent *out, unsigned) {
    return entry([&] {
        require(out);
        *out = handle(&create<Event>(&current_context()));
    });
}

CUresult cuEventDestroy_v2(CUevent name) {
    return entry([&] { destroy(object<Event>(name)); });
}

CUresult cuEventRecord(CUevent name, CUstream on) {
    return entry([&] {
        Event &event = object<Event>(name);
        Stream &stream = stream_for_work(on);
        require(event.owner == stream.owner, CUDA_ERROR_INVALID_HANDLE);
        submit(stream, [] {});
        event.mark = stream.capture ? Mark{} : Mark{handle(&stream), next_serial()};
        event.capture_id = stream.capture ? stream.capture->id : 0;
    });
}

CUresult cuEventQuery(CUevent name) {
    return entry([&] { require(poll(event_to_await(name).mark), CUDA_ERROR_NOT_READY); });
}

CUresult cuEventSynchronize(CUevent name) {
    return entry([&] {
        Event &event = event_to_await(name);
        run_until(event.mark);
        require(!event.owner->fault, event.owner->fault);
    });
}

CUresult cuStreamWaitEvent(CUstream on, CUevent name, unsigned) {
    return entry([&] {
        Event &event = object<Event>(name);
        Stream &stream = stream_for_work(on);
        Capture *source = capture_with_id(event.capture_id);
        if (stream.capture && stream.capture != source && (source || event.mark.stream)) {
            stream.capture->invalidated = true;
            throw Failure{source ? CUDA_ERROR_STREAM_CAPTURE_MERGE
                                 : CUDA_ERROR_STREAM_CAPTURE_ISOLATION};
        }
        if (source)
            stream.capture = source;
        else
            submit(stream, [] {}, {event.mark});
    });
}
