//! Stops the program's other threads and learns their registers. Runs in a check.
//!
//! `ptrace` is tried first, since no signal mask defeats it and the thread notices nothing. Then
//! comes a signal. A thread that yields to neither is used as it is if it sleeps throughout, and
//! otherwise makes the check incomplete.

mod arrivals;
mod by_signal;
mod by_trace;
mod state;

pub use by_signal::Parking;
pub use state::ThreadState;

use crate::sys::kernel;
use crate::sys::procfs::{self, Task, TaskStatus};
use std::collections::BTreeSet;
use std::time::Duration;

/// How long the threads of one round get to stop.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A thread that was running may have started another, so the list is read until it is stable.
const MAX_ROUNDS: usize = 100;

/// The process to stop, as it looked from the thread that asked for the check.
#[derive(Clone, Copy)]
pub struct Target {
    pub pid: i32,
    pub tid: i32,
    /// The process's number in `/proc`, unless it has no other thread to stop.
    pub listed_as: Option<i32>,
    /// It has others, which are not to be stopped.
    pub has_running_threads: bool,
}

impl Target {
    pub fn this_process() -> Self {
        let is_alone = procfs::thread_count() == Some(1);
        let pid = kernel::pid();
        Self {
            pid,
            tid: kernel::tid(),
            listed_as: (!is_alone).then(|| procfs::own_number().unwrap_or(pid)),
            has_running_threads: false,
        }
    }

    pub fn left_running(self) -> Self {
        Self {
            listed_as: None,
            has_running_threads: self.listed_as.is_some(),
            ..self
        }
    }
}

#[derive(Default)]
pub struct World {
    /// The stopped process, which the check's own task is not.
    pub pid: i32,
    pub threads: Vec<ThreadState>,
    /// Its open descriptors, in order, if they are tracked and could be listed.
    pub descriptors: Option<Vec<crate::sys::descriptors::Open>>,
    traced: Vec<by_trace::Traced>,
    /// Threads that could not be stopped but were asleep, as they were then.
    asleep: Vec<(Task, TaskStatus)>,
    running: usize,
    is_fully_listed: bool,
}

impl World {
    /// `may_trace` only in a task of its own, as a thread cannot trace its siblings.
    pub fn stop(target: Target, requester: ThreadState, may_trace: bool) -> Self {
        let mut world = Self {
            pid: target.pid,
            ..Self::default()
        };
        world.threads.push(requester);
        let Some(process) = target.listed_as else {
            world.is_fully_listed = !target.has_running_threads;
            world
                .threads
                .extend(target.has_running_threads.then(ThreadState::unplaced));
            return world;
        };
        let mut seen = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            let Ok(mut tasks) = procfs::tasks(process) else {
                break;
            };
            tasks.retain(|&task| seen.insert(task));
            if tasks.is_empty() {
                world.is_fully_listed = true;
                break;
            }
            let others = tasks
                .into_iter()
                .filter_map(|task| Some((task, task.status()?)));
            let mut left: Vec<_> = others
                .filter(|(_, status)| !status.is_dead && status.tid != target.tid)
                .collect();
            if may_trace {
                let stuck = by_trace::stop(&mut left, TIMEOUT, |traced, state| {
                    world.traced.push(traced);
                    world.threads.extend(state);
                });
                stuck.into_iter().for_each(|task| world.watch(task));
            }
            by_signal::stop(target.pid, &mut left, TIMEOUT, &mut world.threads);
            left.into_iter().for_each(|(task, _)| world.watch(task));
        }
        world
    }

    fn watch(&mut self, task: Task) {
        let mut last = None;
        let is_settled = kernel::wait_until(TIMEOUT / 10, || {
            last = task
                .status()
                .filter(|status| !status.is_dead)
                .map(|status| (status, task.blocked()));
            !matches!(last, Some((_, None)))
        });
        if let Some((status, Some(blocked))) = last {
            let tid = status.tid;
            self.threads.push(ThreadState {
                tid,
                ..ThreadState::asleep(blocked)
            });
            self.asleep.push((task, status));
        } else if !is_settled {
            self.threads.push(ThreadState::unplaced());
            self.running += 1;
        }
    }

    /// Whether every other thread is held, so that none can run before the world is dropped.
    pub fn is_stopped(&self) -> bool {
        self.is_fully_listed && self.running == 0 && self.asleep.is_empty()
    }

    /// Says what went wrong with stopping. Call it once memory has been read.
    pub fn add_caveats(&self, incomplete: &mut Vec<String>, notes: &mut Vec<String>) {
        let woke = self
            .asleep
            .iter()
            .filter(|(task, before)| task.status().as_ref() != Some(before));
        let running = self.running + woke.count();
        if running > 0 {
            incomplete.push(format!(
                "{running} thread(s) could not be stopped, and ran during the check"
            ));
        } else if !self.asleep.is_empty() {
            notes.push(format!(
                "{} sleeping thread(s) could not be stopped: a block held only in their registers shows as lost",
                self.asleep.len()
            ));
        }
        if !self.is_fully_listed {
            incomplete.push("the process's threads could not all be listed".into());
        }
    }
}
