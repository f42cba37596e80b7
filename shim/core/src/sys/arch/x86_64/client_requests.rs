//! Valgrind's client requests: the instructions that make one, the call that replaces them, and the
//! stub that it leads to. May run anywhere.
//!
//! A request is not a call. rax points to its six words, rdx has the default answer and takes the
//! real one, and the flags are dead. Every other register and the red zone are live.

use super::frames::RED_ZONE;
use crate::sys::peek;
use crate::sys::request_codes::{PASSED_ON, RUNNING_ON_VALGRIND};
use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::arch::{asm, global_asm, naked_asm};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Four rotations of rdi that cancel out, and `xchg rbx, rbx`.
pub const REQUEST_CODE: [u8; 19] =
    *b"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33\x48\x87\xdb";
/// A request starts at a multiple of this.
pub const REQUEST_ALIGNMENT: usize = 1;

/// `nop; lea rsp, [rsp - 128]; call fs:[offset]`, less the offset. A call through thread-local
/// storage reaches the stub from any address.
const CALL_CODE: [u8; 15] = *b"\x66\x0f\x1f\x44\x00\x00\x48\x8d\x64\x24\x80\x64\xff\x14\x25";

/// The parts of the extended state that libc or the shim can change: x87, SSE, AVX, AVX-512 and APX.
const STATE_PARTS: u32 = 0x8_00e7;
/// What `fxsave` writes. The header of `xsave` follows.
const LEGACY_STATE: usize = 512;
const STATE_HEADER: usize = 64;
/// The stub's length, and that of the registers which it pushes below its frame pointer.
const STUB_SIZE: usize = 512;
const PUSHED: usize = 72;

static HANDLER: AtomicUsize = AtomicUsize::new(0);
/// The room that `xsave` needs, or zero where there is only `fxsave`.
static STATE_SIZE: AtomicUsize = AtomicUsize::new(0);

global_asm!(
    ".pushsection .tdata,\"awT\",@progbits",
    ".balign 8",
    ".globl leakshim_request_stub",
    ".hidden leakshim_request_stub",
    "leakshim_request_stub:",
    ".quad {stub}",
    ".popsection",
    stub = sym stub,
);

/// A request that is being answered.
#[repr(C)]
pub struct ClientRequest {
    scratch: [usize; 7],
    pub(in crate::sys::arch) answer: usize,
    pub(in crate::sys::arch) words: *const [usize; 6],
    pub(in crate::sys::arch) frame: [usize; 2],
}

/// Comes before the first [`redirect_request`].
pub fn set_request_handler(handler: extern "C" fn(&mut ClientRequest)) {
    const OSXSAVE: u32 = 1 << 27;
    // SAFETY: every x86-64 processor has the instruction. Newer compilers know that.
    #[allow(unused_unsafe)]
    let identify = |leaf, part| unsafe { __cpuid_count(leaf, part) };
    if identify(1, 0).ecx & OSXSAVE != 0 {
        // SAFETY: the flag says that the instruction is there.
        let enabled = unsafe { _xgetbv(0) } as u32 & STATE_PARTS;
        let parts = (2..u32::BITS).filter(|part| enabled >> part & 1 != 0);
        let ends = parts
            .map(|part| identify(0xd, part))
            .map(|it| it.ebx + it.eax);
        let size = ends
            .max()
            .map_or(LEGACY_STATE + STATE_HEADER, |end| end as usize);
        STATE_SIZE.store(size, Relaxed);
    }
    HANDLER.store(handler as usize, Relaxed);
}

/// Makes the request at `address` call the handler.
///
/// # Safety
/// [`REQUEST_CODE`] must be there and be writable, and no thread may be running it.
pub unsafe fn redirect_request(address: usize) {
    let offset: isize;
    // SAFETY: the first reads the GOT, and the rest is the caller's promise.
    unsafe {
        asm!("mov {}, [rip + leakshim_request_stub@GOTTPOFF]", out(reg) offset,
            options(nostack, pure, readonly, preserves_flags));
        (address as *mut [u8; CALL_CODE.len()]).write(CALL_CODE);
        ((address + CALL_CODE.len()) as *mut i32).write_unaligned(offset as i32);
    }
}

/// How far the stack pointer at a call is below what the unwind tables say.
pub fn request_stack_shift(return_address: usize) -> usize {
    let start = return_address.wrapping_sub(REQUEST_CODE.len());
    let is_ours = HANDLER.load(Relaxed) != 0 && peek::value(start) == Some(CALL_CODE);
    if is_ours { RED_ZONE } else { 0 }
}

/// Whether `address` is in the stub, whose registers and frame are all the program's.
pub fn is_in_request_stub(address: usize) -> bool {
    address.wrapping_sub(stub as *const () as usize) < STUB_SIZE
}

#[unsafe(naked)]
extern "C" fn stub() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset {red_zone} + 8",
        ".cfi_offset rip, -{red_zone} - 8",
        "2: endbr64",
        "cmp qword ptr [rax], {running}; jne 3f",
        "mov edx, 1",
        "ret {red_zone}",
        "3: cmp qword ptr [rax], {first_0}; jb 4f; cmp qword ptr [rax], {last_0}; jbe 5f",
        "cmp qword ptr [rax], {first_1}; jb 4f; cmp qword ptr [rax], {last_1}; jbe 5f",
        "cmp qword ptr [rax], {first_2}; jb 4f; cmp qword ptr [rax], {last_2}; jbe 5f",
        "4: ret {red_zone}",
        "5: push rbp; .cfi_adjust_cfa_offset 8; .cfi_rel_offset rbp, 0",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        ".set .Lsaved, 0",
        ".irp saved, rax, rdx, rcx, rsi, rdi, r8, r9, r10, r11",
        ".set .Lsaved, .Lsaved - 8",
        "push \\saved; .cfi_rel_offset \\saved, .Lsaved",
        ".endr",
        "mov rdi, rsp",
        "mov rcx, [rip + {state_size}]",
        "test rcx, rcx; jz 6f",
        "sub rsp, rcx; and rsp, -64",
        "xor edx, edx",
        ".irp word, 0, 1, 2, 3, 4, 5, 6, 7",
        "mov [rsp + {legacy} + 8 * \\word], rdx",
        ".endr",
        "mov eax, {parts}; xsave64 [rsp]",
        "call [rip + {handler}]",
        "mov eax, {parts}; xor edx, edx; xrstor64 [rsp]",
        "jmp 7f",
        "6: sub rsp, {legacy}; and rsp, -64",
        "fxsave64 [rsp]",
        "call [rip + {handler}]",
        "fxrstor64 [rsp]",
        // The copies would otherwise linger in later frames and hold blocks.
        "7: mov rdi, rsp; lea rcx, [rbp - {pushed}]; sub rcx, rsp",
        "xor eax, eax; rep stosb",
        "mov rsp, rdi",
        ".irp saved, r11, r10, r9, r8, rdi, rsi, rcx, rdx, rax",
        "pop \\saved; .cfi_restore \\saved",
        "mov qword ptr [rsp - 8], 0",
        ".endr",
        "pop rbp; .cfi_def_cfa rsp, {red_zone} + 8; .cfi_restore rbp",
        "mov qword ptr [rsp - 8], 0",
        "ret {red_zone}",
        ".org 2b + {size}, 0xcc",
        ".cfi_endproc",
        red_zone = const RED_ZONE,
        running = const RUNNING_ON_VALGRIND,
        first_0 = const PASSED_ON[0][0], last_0 = const PASSED_ON[0][1],
        first_1 = const PASSED_ON[1][0], last_1 = const PASSED_ON[1][1],
        first_2 = const PASSED_ON[2][0], last_2 = const PASSED_ON[2][1],
        legacy = const LEGACY_STATE,
        parts = const STATE_PARTS,
        pushed = const PUSHED,
        size = const STUB_SIZE,
        state_size = sym STATE_SIZE,
        handler = sym HANDLER,
    )
}
