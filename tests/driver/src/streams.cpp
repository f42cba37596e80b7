// Stream order. Work runs as late as the rules allow, so that a missing wait shows.
#include "streams.h"

namespace driver {
namespace {

// Of all streams together. While it is zero, nothing needs to look through them.
size_t queued_count;

Mark end_of(Stream &stream) { return {handle(&stream), next_serial()}; }

Stream *with_work_before(Mark mark) {
    Stream *stream = find<Stream>(mark.stream);
    bool has_work = stream && !stream->queue.empty() && stream->queue.front().serial <= mark.serial;
    return has_work ? stream : nullptr;
}

void run_next(Stream &stream) {
    Stream::Queued next = std::move(stream.queue.front());
    stream.queue.pop_front();
    queued_count--;
    for (Mark mark : next.after)
        run_until(mark);
    if (!stream.owner->fault)
        next.work();
}

Stream &built_in_stream(Stream::Role role) {
    Context &context = current_context();
    pthread_t thread = role == Stream::Role::PerThread ? pthread_self() : pthread_t{};
    for (Stream *stream : owned_by<Stream>(context))
        if (stream->role == role && stream->thread == thread)
            return *stream;
    Stream &stream = create<Stream>(&context);
    stream.role = role;
    stream.thread = thread;
    return stream;
}

void add_implicit_waits(Stream &stream, std::vector<Mark> &after) {
    if (!queued_count)
        return;
    auto waits_for = [](Stream &a, Stream &b) {
        return a.role == Stream::Role::Legacy && b.blocking();
    };
    for (Stream *other : owned_by<Stream>(*stream.owner))
        if (!other->queue.empty() && (waits_for(stream, *other) || waits_for(*other, stream)))
            after.push_back(end_of(*other));
}

} // namespace

Stream::~Stream() { leave_capture(*this); }

Stream &stream_named(CUstream name) {
    if (!name)
        name = default_stream;
    if (name == CU_STREAM_LEGACY)
        return built_in_stream(Stream::Role::Legacy);
    if (name == CU_STREAM_PER_THREAD)
        return built_in_stream(Stream::Role::PerThread);
    return object<Stream>(name);
}

Stream &stream_for_work(CUstream name) {
    Stream &stream = stream_named(name);
    require(!stream.owner->fault, stream.owner->fault);
    if (stream.role == Stream::Role::Legacy)
        forbid_during_blocking_capture_in(*stream.owner);
    return stream;
}

void submit(Stream &stream, Work work, std::vector<Mark> after) {
    if (stream.capture) {
        recording_of(stream).steps.push_back([work](Stream &launched) { submit(launched, work); });
        return;
    }
    add_implicit_waits(stream, after);
    stream.queue.push_back({next_serial(), std::move(after), std::move(work)});
    queued_count++;
}

void run_until(Mark mark) {
    while (Stream *stream = with_work_before(mark))
        run_next(*stream);
}

bool poll(Mark mark) {
    Stream *stream = with_work_before(mark);
    if (stream)
        run_next(*stream);
    return !stream;
}

void synchronise(Stream &stream) {
    forbid_capture_of(stream);
    if (stream.role == Stream::Role::Legacy)
        submit(stream, [] {});
    run_until(end_of(stream));
    require(!stream.owner->fault, stream.owner->fault);
}

void finish_work(const Context &context) {
    if (queued_count)
        for (Stream *stream : owned_by<Stream>(context))
            run_until(end_of(*stream));
}

} // namespace driver

using namespace driver;

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
    return entry([&] {
        require(out && flags <= CU_STREAM_NON_BLOCKING);
        Stream &stream = create<Stream>(&current_context());
        stream.flags = flags;
        *out = handle(&stream);
    });
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int) {
    return cuStreamCreate(out, flags);
}

CUresult cuStreamDestroy_v2(CUstream name) {
    return entry([&] {
        Stream &stream = object<Stream>(name);
        run_until(end_of(stream));
        destroy(stream);
    });
}

CUresult cuStreamQuery(CUstream name) {
    return entry([&] {
        Stream &stream = stream_for_work(name);
        forbid_capture_of(stream);
        forbid_during_strict_capture();
        require(poll(end_of(stream)), CUDA_ERROR_NOT_READY);
    });
}

CUresult cuStreamSynchronize(CUstream name) {
    return entry([&] {
        Stream &stream = stream_for_work(name);
        forbid_during_strict_capture();
        synchronise(stream);
    });
}

CUresult cuStreamGetFlags(CUstream name, unsigned *flags) {
    return entry([&] { checked(flags) = stream_named(name).flags; });
}

CUresult cuStreamGetCtx(CUstream name, CUcontext *out) {
    return entry([&] { checked(out) = handle(stream_named(name).owner); });
}

CUresult cuStreamGetCtx_v2(CUstream name, CUcontext *out, void **green_context) {
    if (green_context)
        *green_context = nullptr;
    return cuStreamGetCtx(name, out);
}

CUresult cuStreamGetDevice(CUstream name, CUdevice *out) {
    return entry([&] { checked(out) = stream_named(name).owner->device; });
}

CUresult cuLaunchHostFunc(CUstream name, CUhostFn function, void *data) {
    return entry([&] {
        require(function);
        submit(stream_for_work(name), [=] { function(data); });
    });
}

CUresult cuStreamAddCallback(CUstream name, CUstreamCallback callback, void *data, unsigned) {
    return entry([&] {
        require(callback);
        Stream &stream = stream_for_work(name);
        forbid_capture_of(stream);
        submit(stream, [=] { callback(name, CUDA_SUCCESS, data); });
    });
}
