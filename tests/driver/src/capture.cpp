// Stream capture, and the calls that ruin one.
#include "streams.h"
#include <algorithm>

namespace driver {
namespace {

std::list<Capture> &captures() {
    static Immortal<std::list<Capture>> active;
    return active.value;
}

thread_local int thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class Predicate> void ruin_captures(CUresult result, Predicate in_the_way) {
    bool any = false;
    for (Capture &capture : captures())
        if (in_the_way(capture))
            any = capture.invalidated = true;
    require(!any, result);
}

bool blocks_legacy_stream(const Capture &capture, const Context &context) {
    std::vector<Stream *> streams = owned_by<Stream>(context);
    return std::any_of(streams.begin(), streams.end(), [&](Stream *stream) {
        return stream->capture == &capture && stream->blocking();
    });
}

void end_capture(Capture &capture) {
    capture.origin->capture = nullptr;
    for (auto &[name, object] : state->objects)
        if (auto *stream = dynamic_cast<Stream *>(object.get());
            stream && stream->capture == &capture)
            stream->capture = nullptr;
    captures().remove_if([&](const Capture &each) { return &each == &capture; });
}

} // namespace

Recording &recording_of(Stream &stream) {
    require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return stream.capture->recording;
}

Capture *capture_with_id(uint64_t id) {
    for (Capture &capture : captures())
        if (capture.id == id)
            return &capture;
    return nullptr;
}

void leave_capture(Stream &stream) {
    if (!stream.capture)
        return;
    stream.capture->invalidated = true;
    if (stream.capture->origin == &stream)
        end_capture(*stream.capture);
}

void forbid_capture_of(Stream &stream) {
    ruin_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                  [&](Capture &capture) { return stream.capture == &capture; });
}

void forbid_during_capture_in(const Context &context) {
    ruin_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                  [&](Capture &capture) { return capture.origin->owner == &context; });
}

void forbid_during_blocking_capture_in(const Context &context) {
    ruin_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                  [&](Capture &capture) { return blocks_legacy_stream(capture, context); });
}

void forbid_during_strict_capture() {
    ruin_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](Capture &capture) {
        // The modes are in order of leniency.
        int mode = std::max(capture.mode, thread_capture_mode);
        return capture.thread == pthread_self() ? mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                                : mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    });
}

} // namespace driver

using namespace driver;

CUresult cuStreamBeginCapture_v2(CUstream name, int mode) {
    return entry([&] {
        Stream &stream = stream_named(name);
        require(unsigned(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
        require(stream.role != Stream::Role::Legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
        captures().push_back({{}, next_serial(), &stream, mode, pthread_self()});
        stream.capture = &captures().back();
    });
}

CUresult cuStreamBeginCapture(CUstream name) {
    return cuStreamBeginCapture_v2(name, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

// The new recording is not compared with the old one.
CUresult cuStreamBeginRecaptureToGraph(CUstream name, int mode, CUgraph graph, void *, void *) {
    CUresult result = entry([&] { recording_of(graph); });
    result = result ? result : cuStreamBeginCapture_v2(name, mode);
    return result ? result : entry([&] { stream_named(name).capture->target = graph; });
}

CUresult cuStreamEndCapture(CUstream name, CUgraph *out) {
    return entry([&] {
        Stream &stream = stream_named(name);
        require(stream.capture, CUDA_ERROR_ILLEGAL_STATE);
        Capture &capture = *stream.capture;
        require(capture.origin == &stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        require(capture.thread == pthread_self() || capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED,
                CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
        require(out || capture.target);
        CUgraph graph = nullptr;
        if (!capture.invalidated) {
            graph = capture.target ? capture.target : make_graph({});
            recording_of(graph) = std::move(capture.recording);
        }
        end_capture(capture);
        if (out)
            *out = graph;
        require(graph, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    });
}

// Asking never ruins a capture, not even about the legacy stream.
CUresult cuStreamIsCapturing(CUstream name, int *status) {
    return entry([&] {
        Stream &stream = stream_named(name);
        if (stream.role == Stream::Role::Legacy)
            for (Capture &capture : captures())
                require(!blocks_legacy_stream(capture, *stream.owner),
                        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        checked(status) = !stream.capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                          : stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                        : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    });
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
    return entry([&] {
        require(unsigned(checked(mode)) <= CU_STREAM_CAPTURE_MODE_RELAXED);
        std::swap(*mode, thread_capture_mode);
    });
}
