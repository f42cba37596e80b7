// Memory that belongs to another process or another API.
#include "memory.h"
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

namespace driver {
namespace {

// What an IPC handle holds: where the importer finds the exporter's bytes.
struct Ticket {
    pid_t pid;
    int file;
    size_t file_offset, size;
    uint64_t id;
};

struct ExternalMemory : Object {
    using Handle = CUexternalMemory;
    ~ExternalMemory() override { close(file); }
    int file = -1;
    size_t size = 0;
};

// An address inside a block stands for the whole block.
template <class Opaque> void export_block(Opaque *out, CUdeviceptr address, Kind kind) {
    Allocation &block = checked(containing(address));
    require(block.kind == kind && block.status == Status::Live);
    AddressSpace &space = state->addresses;
    Ticket ticket{getpid(), space.file, space.file_offset(block.address), block.size, block.id};
    checked(out) = {};
    memcpy(out, &ticket, sizeof ticket);
}

template <class Opaque> Ticket ticket_in(const Opaque &opaque) {
    Ticket ticket;
    memcpy(&ticket, &opaque, sizeof ticket);
    return ticket;
}

// Takes over `file`.
Allocation &import_file(int file, size_t offset, size_t size, Kind kind, Context *owner) {
    require(file >= 0 && size > 0);
    CUdevice ordinal = current_context().device;
    Allocation &imported = record({state->addresses.take(size), size, kind, ordinal, owner});
    imported.file = file;
    imported.file_offset = offset;
    return imported;
}

Allocation &import_block(const Ticket &ticket, Kind kind, Context *owner) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", ticket.pid, ticket.file);
    Allocation &imported =
        import_file(open(path, O_RDWR | O_CLOEXEC), ticket.file_offset, ticket.size, kind, owner);
    imported.exported_as = {ticket.pid, ticket.id};
    return imported;
}

CUdeviceptr open_ipc(const Ticket &ticket) {
    Context &context = current_context();
    require(ticket.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    for (auto &[address, open] : allocations()) {
        if (open.kind == Kind::Ipc && open.owner == &context &&
            open.exported_as == std::pair(ticket.pid, ticket.id)) {
            open.times_opened++;
            return address;
        }
    }
    return import_block(ticket, Kind::Ipc, &context).address;
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr address) {
    return entry([&] { export_block(out, address, Kind::Plain); });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *out, CUipcMemHandle ipc, unsigned) {
    return entry([&] {
        require(out);
        *out = open_ipc(ticket_in(ipc));
    });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle ipc, unsigned flags) {
    return cuIpcOpenMemHandle_v2(out, ipc, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    return entry([&] {
        Allocation &open = starting_at(address);
        require(open.kind == Kind::Ipc);
        if (--open.times_opened == 0)
            release(open);
    });
}

// Each exported pointer says where its bytes are, so a pool's descriptor is only a token.
CUresult cuMemPoolExportToShareableHandle(void *out, CUmemoryPool pool, int type,
                                          unsigned long long) {
    return entry([&] {
        object<Pool>(pool, CUDA_ERROR_INVALID_VALUE);
        require(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        *static_cast<int *>(out) = dup(state->addresses.file);
    });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *out, void *shared, int type,
                                            unsigned long long) {
    return entry([&] {
        require(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        require(fcntl(reinterpret_cast<intptr_t>(shared), F_GETFD) >= 0);
        *out = handle(&create<Pool>(nullptr));
    });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *out, CUdeviceptr address) {
    return entry([&] { export_block(out, address, Kind::Pooled); });
}

CUresult cuMemPoolImportPointer(CUdeviceptr *out, CUmemoryPool name, CUmemPoolPtrExportData *data) {
    return entry([&] {
        require(out);
        Pool &pool = object<Pool>(name, CUDA_ERROR_INVALID_VALUE);
        Allocation &imported = import_block(ticket_in(checked(data)), Kind::Imported, nullptr);
        imported.pool = &pool;
        *out = imported.address;
    });
}

// The descriptor, of any file, becomes the driver's.
CUresult cuImportExternalMemory(CUexternalMemory *out,
                                const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *source) {
    return entry([&] {
        require(out && checked(source).type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD);
        require(fcntl(source->handle.fd, F_GETFD) >= 0);
        ExternalMemory &memory = create<ExternalMemory>(&current_context());
        memory.file = source->handle.fd;
        memory.size = source->size;
        *out = handle(&memory);
    });
}

CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr *out, CUexternalMemory name,
                                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *part) {
    return entry([&] {
        ExternalMemory &memory = object<ExternalMemory>(name);
        require(out && checked(part).offset <= memory.size &&
                part->size <= memory.size - part->offset);
        int file = fcntl(memory.file, F_DUPFD_CLOEXEC, 0);
        *out = import_file(file, part->offset, part->size, Kind::Imported, memory.owner).address;
    });
}

CUresult cuDestroyExternalMemory(CUexternalMemory name) {
    return entry([&] { destroy(object<ExternalMemory>(name)); });
}
