//! The numbers of Valgrind's client requests, which are the same on every processor. Plain data.
//!
//! A request that is not here keeps its default answer, as under a Valgrind tool that ignores it.

pub const RUNNING_ON_VALGRIND: usize = 0x1001;
pub const REPLACES_MALLOC: usize = 0x1003;
pub const GET_TOOLNAME: usize = 0x1004;
/// `NON_SIMD_CALL0`. Those with one to three arguments follow.
pub const FIRST_CALL: usize = 0x1101;
pub const LAST_CALL: usize = 0x1104;
pub const COUNT_ERRORS: usize = 0x1201;
pub const MALLOCLIKE_BLOCK: usize = 0x1301;
pub const FREELIKE_BLOCK: usize = 0x1302;
pub const CREATE_MEMPOOL: usize = 0x1303;
pub const DESTROY_MEMPOOL: usize = 0x1304;
pub const MEMPOOL_ALLOC: usize = 0x1305;
pub const MEMPOOL_FREE: usize = 0x1306;
pub const MEMPOOL_TRIM: usize = 0x1307;
pub const MOVE_MEMPOOL: usize = 0x1308;
pub const MEMPOOL_CHANGE: usize = 0x1309;
pub const MEMPOOL_EXISTS: usize = 0x130a;
pub const RESIZEINPLACE_BLOCK: usize = 0x130b;
pub const PRINTF: usize = 0x1403;
pub const PRINTF_BACKTRACE: usize = 0x1404;
pub const STACK_REGISTER: usize = 0x1501;
pub const MAP_IP_TO_SRCLOC: usize = 0x1701;

/// Memcheck's own begin with its initials.
const MEMCHECK: usize = 0x4d43_0000;
pub const DO_LEAK_CHECK: usize = MEMCHECK + 6;
pub const COUNT_LEAKS: usize = MEMCHECK + 7;
pub const GET_VBITS: usize = MEMCHECK + 8;
pub const SET_VBITS: usize = MEMCHECK + 9;
pub const COUNT_LEAK_BLOCKS: usize = MEMCHECK + 12;

/// The first and last of each run of numbers that a stub passes on. It turns the rest away at once,
/// since libraries mark memory as defined or not in their innermost loops.
pub const PASSED_ON: [[usize; 2]; 3] = [
    [REPLACES_MALLOC, MAP_IP_TO_SRCLOC],
    [DO_LEAK_CHECK, SET_VBITS],
    [COUNT_LEAK_BLOCKS, COUNT_LEAK_BLOCKS],
];
