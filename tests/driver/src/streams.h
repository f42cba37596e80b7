// Streams, whose work waits until something makes it run, and their capture into graphs.
#pragma once

#include "driver.h"
#include <functional>
#include <list>
#include <utility>

namespace driver {

using Work = std::function<void()>;

// A stream's work up to a serial number. The stream may have been destroyed since.
struct Mark {
    CUstream stream;
    uint64_t serial;
};

struct Stream;

// Launching a graph does each step again, on the stream of the launch.
using Step = std::function<void(Stream &)>;

struct Recording {
    std::vector<Step> steps;
    std::vector<CUdeviceptr> allocated;
    bool has_memory_nodes = false;
    // Each releases its references when the last graph that shares it goes.
    std::vector<std::shared_ptr<void>> user_objects;
};

struct Capture {
    Recording recording;
    uint64_t id;
    Stream *origin;
    int mode;
    pthread_t thread;
    bool invalidated = false;
    // The graph that is being captured anew, if any.
    CUgraph target = nullptr;
};

struct Stream : Object {
    using Handle = CUstream;
    ~Stream() override;

    enum class Role { Created, Legacy, PerThread } role = Role::Created;
    pthread_t thread{};
    unsigned flags = 0;

    struct Queued {
        uint64_t serial;
        std::vector<Mark> after;
        Work work;
    };
    std::list<Queued> queue;
    Capture *capture = nullptr;
    // What cuMemFreeAsync has queued, which a later allocation on this stream may take over.
    std::vector<CUdeviceptr> freeing;

    // Whether it waits for the legacy stream, and the legacy stream for it.
    bool blocking() const { return role != Role::Legacy && !(flags & CU_STREAM_NON_BLOCKING); }
};

// What stream 0 means in the current call.
inline thread_local CUstream default_stream = CU_STREAM_LEGACY;

Stream &stream_named(CUstream stream);
// The same, but a use of the legacy stream that a capture forbids fails and ruins the capture.
Stream &stream_for_work(CUstream stream);

// Queues work, or records it if the stream is being captured.
void submit(Stream &stream, Work work, std::vector<Mark> after = {});
// Runs the stream's work now, as a call that waits for it does.
void synchronise(Stream &stream);
void run_until(Mark mark);
// Says whether the mark had been passed. If not it runs some work, so that polling ends.
bool poll(Mark mark);
void finish_work(const Context &context);

// The recording that a stream which is being captured adds to.
Recording &recording_of(Stream &stream);
Capture *capture_with_id(uint64_t id);
// Ends a stream's part in a capture, which is ruined.
void leave_capture(Stream &stream);
// Each of these fails, and ruins the captures in its way, if there are any.
void forbid_capture_of(Stream &stream);
void forbid_during_capture_in(const Context &context);
void forbid_during_blocking_capture_in(const Context &context);
// For calls such as cuMemAlloc, which only the relaxed mode allows.
void forbid_during_strict_capture();

CUgraph make_graph(Recording recording);
Recording &recording_of(CUgraph graph);
CUdeviceptr add_allocation(Recording &recording, size_t size, CUdevice device);
void add_free(Recording &recording, CUdeviceptr address);

} // namespace driver
