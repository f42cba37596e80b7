//! `libleakshim.so`: the exports, and nothing else. Each is a stub of a few instructions that leads
//! to a hook in `leakshim-core`, so it may run wherever that hook may.
//!
//! | Kind of stub | Its hook |
//! |---|---|
//! | `export_plain` | Has the C function's own signature |
//! | `export_with_caller` | Also gets the caller's frame, from which a stack is unwound |
//! | `export_or_defer` | The same, and may pass the call on instead, so that it can throw |
//! | `export_answered` | Gets the registers, whose copies are wiped afterwards |
//! | `export_observed` | Gets the registers, and names a function to jump to |

use leakshim_core::hooks::{
    api, constructor, context, cuda, cxx, descriptors, dl, exec, exit, locking, lsan, malloc,
    mapping, pools, process, signal, statistics, thread, torch, unwind_tables,
};
use leakshim_core::{
    PrivateHeap, export_answered, export_observed, export_or_defer, export_plain,
    export_with_caller, jump_with_tag, numbered_stubs, with_descriptor_functions,
    with_driver_functions,
};

#[global_allocator]
static HEAP: PrivateHeap = PrivateHeap;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = constructor::construct;

/// By this symbol two copies of the shim know each other.
#[unsafe(export_name = "leakshim_format_version")]
static FORMAT_VERSION: u32 = leakshim_core::FORMAT_VERSION;

/// Exports hooks under their own names. A number is that of the C function's arguments.
macro_rules! each {
    ($stub:ident, $module:ident: $($name:ident),+) => {
        $($stub!(stringify!($name), $module::$name);)+
    };
    ($stub:ident $count:tt, $module:ident: $($name:ident),+) => {
        $($stub!(stringify!($name), $count, $module::$name);)+
    };
}

each! { export_with_caller 1, malloc: malloc, free, valloc, pvalloc }
each! { export_with_caller 2, malloc: calloc, realloc, aligned_alloc, memalign }
each! { export_with_caller 3, malloc: reallocarray, posix_memalign }
each! { export_plain, malloc: malloc_usable_size }
each! { export_plain, statistics: mallinfo, mallinfo2, malloc_trim }
each! { export_plain, locking: mlockall }
// glibc's other names for these, by which a block of the slabs could reach it.
export_with_caller!("cfree", 1, malloc::free);
export_with_caller!("__libc_free", 1, malloc::libc_free);
export_with_caller!("__libc_realloc", 2, malloc::libc_realloc);
each! { export_or_defer, cxx:
    _Znwm, _Znam, _ZnwmRKSt9nothrow_t, _ZnamRKSt9nothrow_t, _ZnwmSt11align_val_t,
    _ZnamSt11align_val_t, _ZnwmSt11align_val_tRKSt9nothrow_t, _ZnamSt11align_val_tRKSt9nothrow_t
}
each! { export_with_caller 3, cxx:
    _ZdlPv, _ZdaPv, _ZdlPvm, _ZdaPvm, _ZdlPvRKSt9nothrow_t, _ZdaPvRKSt9nothrow_t,
    _ZdlPvSt11align_val_t, _ZdaPvSt11align_val_t, _ZdlPvmSt11align_val_t,
    _ZdaPvmSt11align_val_t, _ZdlPvSt11align_val_tRKSt9nothrow_t,
    _ZdaPvSt11align_val_tRKSt9nothrow_t
}

export_answered!("mmap", mapping::mmap);
export_answered!("mmap64", mapping::mmap);
each! { export_answered, mapping: mremap }
each! { export_observed, mapping: munmap }
each! { export_with_caller 1, mapping: brk, sbrk }

each! { export_answered, thread: pthread_create, thrd_create }
each! { export_observed, thread:
    pthread_join, pthread_tryjoin_np, pthread_timedjoin_np, pthread_clockjoin_np, pthread_detach,
    thrd_join, thrd_detach
}
each! { export_observed, context: makecontext }
each! { export_plain, context: sigaltstack }
each! { export_plain, signal: sigaction, signal, bsd_signal, sysv_signal, __sysv_signal, sigset }

export_observed!("__gmon_start__", constructor::before_constructors);
export_observed!("__libc_start_main", exit::start_main);
export_observed!("exit", exit::exit);
export_observed!("_exit", process::exit_now);
export_observed!("_Exit", process::exit_now);
each! { export_plain, process: daemon }
each! { export_observed, exec:
    execv, execve, execvp, execvpe, execveat, fexecve, execl, execle, execlp, system, fork,
    posix_spawn, posix_spawnp
}

macro_rules! export_descriptor_functions {
    (opens {$($($opener:ident)|+ => $gives:expr $(, if $filter:ident)?;)*}
     closes {$($closer:ident => $closes:expr;)*}) => {
        each! { export_observed, descriptors: syscall, popen, $($($opener,)+)* $($closer),* }
    };
}

with_descriptor_functions!(export_descriptor_functions);

each! { export_observed, dl: dlopen, dlmopen, dlclose, dlsym, dlvsym }
each! { export_observed, unwind_tables:
    __register_frame, __register_frame_info, __deregister_frame, __deregister_frame_info
}

each! { export_answered, api:
    leakshim_v1_find, leakshim_v1_is_present, leakshim_v1_check, leakshim_v1_snapshot,
    leakshim_v1_ignore, leakshim_v1_ignore_begin, leakshim_v1_ignore_end, leakshim_v1_get_usage,
    leakshim_v1_reset_peak, leakshim_v1_requested_size, leakshim_v1_allocated_size,
    leakshim_v1_check_header, leakshim_v1_check_footer, leakshim_v1_check_all_guards,
    leakshim_v1_add_visitor, leakshim_v1_remove_visitor, leakshim_v1_set_error_handler,
    leakshim_v1_set_gc_handler, leakshim_v1_set_soft_max, leakshim_v1_poll,
    leakshim_v1_before_resize, leakshim_v1_refused, leakshim_v1_scope_begin, leakshim_v1_scope_end,
    leakshim_v1_warm_up_done
}
each! { export_answered, pools:
    leakshim_v1_pool_create, leakshim_v1_pool_records, leakshim_v1_pool_alloc,
    leakshim_v1_pool_free, leakshim_v1_pool_refused, leakshim_v1_pool_reset,
    leakshim_v1_pool_destroy
}
export_observed!(
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    torch::report_memory_usage
);
export_observed!(
    "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
    torch::report_out_of_memory
);
each! { export_observed, lsan:
    __lsan_disable, __lsan_enable, __lsan_ignore_object, __lsan_register_root_region,
    __lsan_unregister_root_region, __lsan_do_leak_check, __lsan_do_recoverable_leak_check
}

macro_rules! export_driver_functions {
    ($($($symbol:ident $since:literal)|+ => $action:expr $(, + $words:literal)?;)*) => {$($(
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($symbol))]
            extern "C" fn stub() {
                jump_with_tag!(cuda::table::$symbol, cuda::dispatch::enter)
            }
        };
    )+)*};
}

with_driver_functions!(export_driver_functions);

/// The wrappers for those of the driver's addresses that no export stands in front of.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn leakshim_numbered_stubs() {
    numbered_stubs!(cuda::NUMBERED_STUBS, cuda::dispatch::enter)
}
