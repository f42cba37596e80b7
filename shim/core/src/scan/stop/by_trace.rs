//! Stopping threads with `ptrace`. Runs in a check that has a task of its own.

use super::ThreadState;
use crate::sys::WORD;
use crate::sys::arch::{TracedRegisters, VECTOR_REGISTER_SETS, VECTORS_OFFSET};
use crate::sys::kernel::{self, Result, call};
use crate::sys::procfs::{Task, TaskStatus};
use std::time::Duration;

/// A stopped thread, which goes on when this is dropped or the tracer ends.
pub struct Traced {
    tid: i32,
    /// A signal that was on its way in when the thread stopped, or zero.
    pending_signal: usize,
}

/// # Safety
/// `data` must be what the request takes.
unsafe fn ptrace(request: libc::c_uint, tid: i32, address: usize, data: usize) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        call(
            libc::SYS_ptrace,
            [request as usize, tid as usize, address, data],
        )
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        // SAFETY: takes a signal's number.
        let _ = unsafe { ptrace(libc::PTRACE_DETACH, self.tid, 0, self.pending_signal) };
    }
}

impl Traced {
    fn state(&self) -> Option<ThreadState> {
        let mut registers = TracedRegisters::zeroed();
        // SAFETY: both requests take a pointer to that structure.
        unsafe {
            ptrace(
                libc::PTRACE_GETREGS,
                self.tid,
                0,
                &raw mut registers as usize,
            )
            .ok()?;
            if self.pending_signal == 0 && registers.undo_interruption() {
                let _ = ptrace(
                    libc::PTRACE_SETREGS,
                    self.tid,
                    0,
                    &raw const registers as usize,
                );
            }
        }
        let add_vectors = |state: &mut ThreadState| {
            let vectors = VECTOR_REGISTER_SETS
                .into_iter()
                .find_map(|set| self.register_set(set));
            state
                .registers
                .extend(vectors.into_iter().flatten().skip(VECTORS_OFFSET / WORD));
        };
        let (pointer, in_syscall) = (registers.thread_pointer(), registers.in_syscall());
        Some(ThreadState::interrupted(
            pointer,
            registers.registers(),
            in_syscall,
            add_vectors,
        ))
    }

    fn register_set(&self, set: usize) -> Option<Vec<usize>> {
        let mut words = vec![0_usize; 512];
        let mut buffer = [words.as_mut_ptr() as usize, words.len() * WORD];
        // SAFETY: `buffer` is laid out as an iovec over `words`.
        unsafe {
            ptrace(
                libc::PTRACE_GETREGSET,
                self.tid,
                set,
                &raw mut buffer as usize,
            )
        }
        .ok()?;
        words.truncate(buffer[1] / WORD);
        Some(words)
    }
}

/// Takes from `left` the threads that can be traced, and shows `stopped` each that stops within
/// `timeout`. Returns those that do not: they are deep in the kernel, out of a signal's reach too.
pub fn stop(
    left: &mut Vec<(Task, TaskStatus)>,
    timeout: Duration,
    mut stopped: impl FnMut(Traced, Option<ThreadState>),
) -> Vec<Task> {
    // SAFETY: neither request takes data.
    let seize = |tid| unsafe {
        ptrace(libc::PTRACE_SEIZE, tid, 0, 0)
            .and_then(|_| ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0))
    };
    let mut seized: Vec<_> = left
        .extract_if(.., |(_, status)| seize(status.tid).is_ok())
        .collect();
    kernel::wait_until(timeout, || {
        seized.retain(|&(task, TaskStatus { tid, .. })| {
            let mut status = 0;
            let arguments = [
                tid as usize,
                &raw mut status as usize,
                (libc::__WALL | libc::WNOHANG) as usize,
                0,
            ];
            // SAFETY: `status` is an int.
            match unsafe { call(libc::SYS_wait4, arguments) } {
                // A main thread that ends is not reported while others live.
                Ok(0) => return task.status().is_some_and(|status| !status.is_dead),
                Ok(_) if libc::WIFSTOPPED(status) => {
                    let is_our_stop = status >> 16 != 0;
                    let pending_signal = if is_our_stop {
                        0
                    } else {
                        libc::WSTOPSIG(status) as usize
                    };
                    let traced = Traced {
                        tid,
                        pending_signal,
                    };
                    let state = traced.state().into_iter().next();
                    stopped(traced, state.map(|state| ThreadState { tid, ..state }));
                }
                _ => {}
            }
            false
        });
        seized.is_empty()
    });
    seized.into_iter().map(|(task, _)| task).collect()
}
