//! Stopping threads with `ptrace`. Runs in a check that has a task of its own.

use super::ThreadState;
use crate::sys::WORD;
use crate::sys::arch::{
    KERNEL_RESTARTS_SYSCALLS, TracedRegisters, VECTOR_REGISTER_SETS, VECTORS_OFFSET,
};
use crate::sys::kernel::{self, Result, call};
use crate::sys::procfs::{Blocked, Task, TaskStatus};
use std::time::Duration;

/// A stopped thread, which goes on when this is dropped or the tracer ends.
pub struct Traced {
    task: Task,
    tid: i32,
    /// A signal that was on its way in when the thread stopped, or zero.
    pending_signal: usize,
    /// Its registers with a call's `EINTR`, if it is now set to make the call again whatever comes.
    interrupted: Option<Vec<usize>>,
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
        // A signal that came during the check would have interrupted the call, and still must.
        if let Some(registers) = self
            .interrupted
            .as_ref()
            .filter(|_| self.task.is_handler_due())
        {
            self.set_registers(registers);
        }
        // SAFETY: takes a signal's number.
        let _ = unsafe { ptrace(libc::PTRACE_DETACH, self.tid, 0, self.pending_signal) };
    }
}

impl Traced {
    /// `seen` is where the thread was waiting before it was stopped.
    fn state(&mut self, seen: Option<&Blocked>) -> Option<ThreadState> {
        let mut registers = TracedRegisters::read(|set| self.register_set(set))?;
        let as_stopped = registers.general.clone();
        if self.pending_signal == 0 && registers.undo_interruption(seen) {
            self.set_registers(&registers.general);
            self.interrupted = (!KERNEL_RESTARTS_SYSCALLS).then_some(as_stopped);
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

    fn set_registers(&self, general: &[usize]) {
        let (set, buffer) = (
            libc::NT_PRSTATUS as usize,
            [general.as_ptr() as usize, size_of_val(general)],
        );
        // SAFETY: `buffer` is laid out as an iovec over `general`.
        let _ = unsafe {
            ptrace(
                libc::PTRACE_SETREGSET,
                self.tid,
                set,
                &raw const buffer as usize,
            )
        };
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
    let mut seized = Vec::new();
    left.retain(|&(task, TaskStatus { tid, .. })| {
        let seen = (!KERNEL_RESTARTS_SYSCALLS)
            .then(|| task.blocked())
            .flatten();
        seize(tid).map(|_| seized.push((task, tid, seen))).is_err()
    });
    kernel::wait_until(timeout, || {
        seized.retain(|&(task, tid, ref seen)| {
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
                    let mut traced = Traced {
                        task,
                        tid,
                        pending_signal,
                        interrupted: None,
                    };
                    let state = traced.state(seen.as_ref());
                    stopped(traced, state.map(|state| ThreadState { tid, ..state }));
                }
                _ => {}
            }
            false
        });
        seized.is_empty()
    });
    seized.into_iter().map(|(task, ..)| task).collect()
}
