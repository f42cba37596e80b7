//! Valgrind's client requests: the instructions that make one, the call that replaces them, and the
//! stub that it leads to. May run anywhere.
//!
//! A request is not a call. x4 points to its six words, x3 has the default answer and takes the
//! real one, and the flags are dead. Every other register is live, the link register included.

use super::features::has_sve;
use crate::sys::peek;
use crate::sys::request_codes::{PASSED_ON, RUNNING_ON_VALGRIND};
use std::arch::{asm, naked_asm};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Four rotations of x12 that cancel out, and `orr x10, x10, x10`.
pub const REQUEST_CODE: [u8; 20] =
    *b"\x8c\x0d\xcc\x93\x8c\x35\xcc\x93\x8c\xcd\xcc\x93\x8c\xf5\xcc\x93\x4a\x01\x0a\xaa";
/// A request starts at a multiple of this.
pub const REQUEST_ALIGNMENT: usize = 4;

/// How far the replacement moves the stack pointer, to save the link register.
const SHIFT: usize = 16;
/// The replacement has room for only 32 bits of an address, so it calls a multiple of this.
const ENTRY_ALIGNMENT: usize = 64 << 10;
/// The loader aligns the shim to no more than a page, so one entry in each 4 KiB must be on offer.
const ENTRY_DISTANCE: usize = 4 << 10;
/// The stub's length, and that of the registers which it saves below its frame pointer.
const STUB_SIZE: usize = 1024;
const SAVED: usize = 160;

static HANDLER: AtomicUsize = AtomicUsize::new(0);
static HAS_SVE: AtomicBool = AtomicBool::new(false);

/// A request that is being answered.
#[repr(C)]
pub struct ClientRequest {
    below: [usize; 3],
    pub(in crate::sys::arch) answer: usize,
    pub(in crate::sys::arch) words: *const [usize; 6],
    /// x5 to x18, and the floating-point status.
    above: [usize; 15],
    pub(in crate::sys::arch) frame: [usize; 2],
}

/// Comes before the first [`redirect_request`].
pub fn set_request_handler(handler: extern "C" fn(&mut ClientRequest)) {
    HAS_SVE.store(has_sve(), Relaxed);
    HANDLER.store(handler as usize, Relaxed);
}

/// `str x30, [sp, #-16]!`, two moves of the entry's address to x30, `blr x30` and `ldr x30, [sp], #16`.
fn call_code() -> [u32; 5] {
    let entry = (entries as *const () as usize).next_multiple_of(ENTRY_ALIGNMENT);
    let part = |shift: u32| u32::from((entry >> shift) as u16) << 5;
    let (high, low) = (0xd2c0_001e | part(32), 0xf2a0_001e | part(16));
    [0xf81f_0ffe, high, low, 0xd63f_03c0, 0xf841_07fe]
}

/// Makes the request at `address` call the handler.
///
/// # Safety
/// [`REQUEST_CODE`] must be there and be writable, and no thread may be running it.
pub unsafe fn redirect_request(address: usize) {
    for (index, instruction) in call_code().into_iter().enumerate() {
        // SAFETY: the caller's promise. Instructions are fetched through a cache of their own.
        unsafe {
            asm!("str {instruction:w}, [{at}]", "dc cvau, {at}", "dsb ish", "ic ivau, {at}",
                "dsb ish", "isb", instruction = in(reg) instruction,
                at = in(reg) address + index * REQUEST_ALIGNMENT, options(nostack, preserves_flags));
        }
    }
}

/// How far the stack pointer at a call is below what the unwind tables say. If it is, the link
/// register has been saved there.
pub fn request_stack_shift(return_address: usize) -> usize {
    let start = return_address.wrapping_sub(4 * REQUEST_ALIGNMENT);
    let is_ours = HANDLER.load(Relaxed) != 0 && peek::value(start) == Some(call_code());
    if is_ours { SHIFT } else { 0 }
}

/// Whether `address` is in the stub, whose registers and frame are all the program's.
pub fn is_in_request_stub(address: usize) -> bool {
    let is_in = |code: extern "C" fn(), size| address.wrapping_sub(code as usize) < size;
    is_in(stub, STUB_SIZE) || is_in(entries, ENTRY_ALIGNMENT + ENTRY_DISTANCE)
}

/// Starts the unwind entry of code that a replaced request has called. x4 stands in for the return
/// address, so that the caller's link register can be restored too.
macro_rules! called_by_request {
    () => {
        ".cfi_startproc; .cfi_return_column x4
        .cfi_def_cfa_offset 16; .cfi_register x4, x30; .cfi_offset x30, -16"
    };
}

#[unsafe(naked)]
extern "C" fn entries() {
    naked_asm!(
        called_by_request!(),
        "2:",
        ".rept {count}",
        ".balign {distance}",
        "bti c",
        "b {stub}",
        ".endr",
        ".org 2b + {alignment} + {distance}",
        ".cfi_endproc",
        count = const ENTRY_ALIGNMENT / ENTRY_DISTANCE,
        alignment = const ENTRY_ALIGNMENT,
        distance = const ENTRY_DISTANCE,
        stub = sym stub,
    )
}

/// `$instruction` for each of the 32 vectors, whose number is `\n`.
macro_rules! each_vector {
    ($instruction:literal) => {
        concat!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n",
            $instruction,
            "\n.endr"
        )
    };
}

/// Sets the flags to "lower or same" if x0 is in the run of numbers. Changes x1.
macro_rules! compare_with_run {
    ($first:literal, $last:literal) => {
        concat!(
            "mov x1, #",
            $first,
            " & 0xffff; movk x1, #",
            $first,
            " >> 16, lsl #16\n",
            "sub x1, x0, x1; cmp x1, #",
            $last,
            " - ",
            $first,
        )
    };
}

/// `stp` or `ldp` for x0 to x17, at the stack pointer.
macro_rules! scratch {
    ($instruction:literal) => {
        concat!(
            $instruction,
            " x0, x1, [sp]\n",
            $instruction,
            " x2, x3, [sp, #16]\n",
            $instruction,
            " x4, x5, [sp, #32]\n",
            $instruction,
            " x6, x7, [sp, #48]\n",
            $instruction,
            " x8, x9, [sp, #64]\n",
            $instruction,
            " x10, x11, [sp, #80]\n",
            $instruction,
            " x12, x13, [sp, #96]\n",
            $instruction,
            " x14, x15, [sp, #112]\n",
            $instruction,
            " x16, x17, [sp, #128]",
        )
    };
}

#[unsafe(naked)]
extern "C" fn stub() {
    naked_asm!(
        called_by_request!(),
        ".arch_extension sve",
        "2: bti c",
        "stp x0, x1, [sp, #-16]!; .cfi_adjust_cfa_offset 16",
        "ldr x0, [x4]",
        "mov x1, #{running}; cmp x0, x1; csinc x3, x3, xzr, ne",
        compare_with_run!("{first_0}", "{last_0}"),
        "b.ls 3f",
        compare_with_run!("{first_1}", "{last_1}"),
        "b.ls 3f",
        compare_with_run!("{first_2}", "{last_2}"),
        "3: ldp x0, x1, [sp]; stp xzr, xzr, [sp], #16; .cfi_adjust_cfa_offset -16",
        "b.ls 5f",
        "ret",
        "5:",
        "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 32",
        ".cfi_offset x29, -32; .cfi_offset x4, -24",
        "mov x29, sp; .cfi_def_cfa_register x29",
        "sub sp, sp, #{saved}",
        scratch!("stp"),
        "mrs x0, fpsr; stp x18, x0, [sp, #144]",
        // A check finds the program's registers by these.
        ".irp n, 0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18",
        ".cfi_offset x\\n, 8 * \\n - 32 - {saved}",
        ".endr",
        "mov x0, sp",
        "adrp x16, {handler}; ldr x16, [x16, :lo12:{handler}]",
        "adrp x1, {has_sve}; ldrb w1, [x1, :lo12:{has_sve}]; cbnz w1, 6f",
        "sub sp, sp, #32 * 16",
        each_vector!("str q\\n, [sp, #\\n * 16]"),
        "blr x16",
        each_vector!("ldr q\\n, [sp, #\\n * 16]"),
        "b 7f",
        // The 32 vectors, and below them the 16 predicates and the first-fault register, which
        // are each an eighth as long.
        "6: addvl sp, sp, #-32; mov x1, sp; addvl sp, sp, #-3",
        each_vector!("str z\\n, [x1, #\\n, mul vl]\n.if \\n < 16\nstr p\\n, [sp, #\\n, mul vl]\n.endif"),
        "rdffr p0.b; str p0, [sp, #16, mul vl]",
        "blr x16",
        "ldr p0, [sp, #16, mul vl]; wrffr p0.b; addvl x1, sp, #3",
        each_vector!("ldr z\\n, [x1, #\\n, mul vl]\n.if \\n < 16\nldr p\\n, [sp, #\\n, mul vl]\n.endif"),
        // The copies would otherwise linger in later frames and hold blocks.
        "7: mov x0, sp; sub x1, x29, #{saved}",
        "8: stp xzr, xzr, [x0], #16; cmp x0, x1; b.ne 8b",
        "mov sp, x0",
        "ldp x18, x0, [sp, #144]; msr fpsr, x0",
        scratch!("ldp"),
        ".irp n, 0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18",
        ".cfi_restore x\\n",
        ".endr",
        ".rept {saved} / 16; stp xzr, xzr, [sp], #16; .endr",
        "ldp x29, x30, [sp], #16; .cfi_def_cfa sp, 16; .cfi_restore x29; .cfi_register x4, x30",
        "stur xzr, [sp, #-16]",
        "ret",
        ".org 2b + {size}",
        ".arch_extension nosve",
        ".cfi_endproc",
        running = const RUNNING_ON_VALGRIND,
        first_0 = const PASSED_ON[0][0], last_0 = const PASSED_ON[0][1],
        first_1 = const PASSED_ON[1][0], last_1 = const PASSED_ON[1][1],
        first_2 = const PASSED_ON[2][0], last_2 = const PASSED_ON[2][1],
        saved = const SAVED,
        size = const STUB_SIZE,
        has_sve = sym HAS_SVE,
        handler = sym HANDLER,
    )
}
