//! Which process this is. Start-up gathers it, since by the end the program may have changed its
//! directory, its environment and its arguments. Reading it may run anywhere.

use crate::config;
use crate::dump::Destination;
use crate::glibc::{loader, startup};
use crate::sys::arch::page_size;
use crate::sys::procfs::{self, TICK};
use crate::sys::{file, kernel, pages};
use crate::unwind::SiteId;
use leakshim_schema::Process;
use leakshim_schema::settings::PathPiece;
use once_cell::race::OnceBox;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

/// What a forked child shares with its parent.
struct Image {
    executable: String,
    command: Vec<String>,
    directory: Vec<u8>,
    rank: Option<u32>,
}

static IMAGE: OnceBox<Image> = OnceBox::new();
static PID: AtomicI32 = AtomicI32::new(0);
static PARENT_PID: AtomicI32 = AtomicI32::new(0);
static STARTED_NS: AtomicU64 = AtomicU64::new(0);
static IS_FIRST: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn start() {
    let _ = IMAGE.set(Box::new(Image {
        executable: text(&file::read_link(b"/proc/self/exe").unwrap_or_default()),
        command: startup::arguments().map(text).collect(),
        directory: file::absolute(b""),
        rank: rank(),
    }));
    take_identity();
    let birth = procfs::birth();
    if let Some(birth) = &birth {
        // The process may have been running other programs for a long time.
        let latest = time_of_boot() + birth.since_boot + TICK;
        STARTED_NS.fetch_min(latest.as_nanos() as u64, Relaxed);
    }
    let names_each_process = config::get().out.contains(&PathPiece::Pid);
    IS_FIRST.store(
        !names_each_process && !birth.is_some_and(|birth| has_shim(birth.parent)),
        Relaxed,
    );
}

/// The wall-clock time of the boot. Too early a result would make this process seem older than the
/// last run's dump, which it would then not replace. Preemption between the two readings makes the
/// result late, so the earliest of a few counts.
fn time_of_boot() -> Duration {
    let read = |_| {
        let since_boot = kernel::clock(libc::CLOCK_BOOTTIME);
        kernel::clock(libc::CLOCK_REALTIME).saturating_sub(since_boot)
    };
    (0..3).map(read).min().unwrap_or_default()
}

/// Asks `/proc`, as a variable of our own would show in the program's environment.
fn has_shim(process: i32) -> bool {
    let own_name = loader::shim().file_name();
    let is_shim = |path: &[u8]| {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        name == own_name || name.windows(11).any(|part| part == b"libleakshim")
    };
    let mappings = procfs::mappings(&process.to_string()).unwrap_or_default();
    mappings
        .iter()
        .any(|mapping| mapping.executable && is_shim(&mapping.name))
}

fn rank() -> Option<u32> {
    let number = |name: &str| procfs::decimal::<u32>(startup::variable(name.as_bytes())?);
    let from_mpi = [
        "OMPI_COMM_WORLD_RANK",
        "PMIX_RANK",
        "PMI_RANK",
        "MV2_COMM_WORLD_RANK",
    ]
    .into_iter()
    .find_map(number);
    // A batch script has a task number too, but is no parallel step.
    let is_parallel_step = number("SLURM_STEP_NUM_TASKS").is_some_and(|tasks| tasks > 1);
    let is_batch_script = startup::variable(b"SLURM_JOB_ID").is_some() && !is_parallel_step;
    from_mpi.or_else(|| number("SLURM_PROCID").filter(|_| !is_batch_script))
}

/// The address of a page that a fork does not copy, or zero. A child that lacks the page is a copy
/// of the process, and one that has it is a `vfork` child. gVisor has no `MADV_WIPEONFORK`.
static UNCOPIED_PAGE: AtomicUsize = AtomicUsize::new(0);

/// What that page holds. In a child, something else may have been mapped in its place.
fn signature(page: usize) -> usize {
    !page
}

fn map_uncopied_page() -> Option<usize> {
    let page = pages::map_unlisted(page_size())?;
    // SAFETY: the page is new, and holds nothing else.
    unsafe {
        *(page as *mut usize) = signature(page);
        pages::advise(page..page + page_size(), libc::MADV_DONTFORK).then_some(page)
    }
}

fn is_unnoticed_copy() -> bool {
    let page = UNCOPIED_PAGE.load(Relaxed);
    // SAFETY: the page has just proved readable.
    let is_intact = || unsafe { (page as *const usize).read_volatile() } == signature(page);
    page != 0 && !(kernel::is_readable(page) && is_intact())
}

fn take_identity() {
    PID.store(kernel::pid(), Relaxed);
    PARENT_PID.store(kernel::parent_pid(), Relaxed);
    STARTED_NS.store(
        kernel::clock(libc::CLOCK_REALTIME).as_nanos() as u64,
        Relaxed,
    );
    UNCOPIED_PAGE.store(map_uncopied_page().unwrap_or(0), Relaxed);
}

pub fn become_child() {
    super::marks::forked_from(PID.load(Relaxed));
    take_identity();
    super::turn::reset();
    crate::diagnostics::growth::watcher::forget_parent();
    IS_FIRST.store(false, Relaxed);
    IS_FORKED.store(true, Relaxed);
}

/// Zero, or in the child of a process that had other threads, the first id given out after the fork.
static FIRST_SITE_SINCE_FORK: AtomicU32 = AtomicU32::new(0);

pub fn note_threaded_parent(first_site_since_fork: SiteId) {
    FIRST_SITE_SINCE_FORK.store(first_site_since_fork.0, Relaxed);
}

pub fn first_site_since_fork() -> Option<SiteId> {
    Some(SiteId::of_stack(FIRST_SITE_SINCE_FORK.load(Relaxed))).filter(|id| id.0 != 0)
}

pub fn pid() -> i32 {
    PID.load(Relaxed)
}

/// False in a `vfork` child, whose memory is its parent's and must be left alone.
pub fn owns_its_memory() -> bool {
    if IMAGE.get().is_none() {
        return false;
    }
    // `_Fork` and the raw system call run no fork handlers.
    if is_unnoticed_copy() {
        become_child();
    }
    PID.load(Relaxed) == kernel::pid()
}

/// Uses the private heap.
pub fn describe() -> Option<(Process, Destination<'static>)> {
    let (image, started) = (IMAGE.get()?, Duration::from_nanos(STARTED_NS.load(Relaxed)));
    let process = Process {
        pid: PID.load(Relaxed) as u32,
        ppid: PARENT_PID.load(Relaxed) as u32,
        host: kernel::host_name(),
        executable: image.executable.clone(),
        command: image.command.clone(),
        started_unix_ms: started.as_millis() as u64,
        forked: IS_FORKED.load(Relaxed),
        rank: image.rank,
    };
    // Under `report-cli`, a dump with this pid in its name may be this run's, from before
    // pids wrapped.
    let out = &config::get().out;
    let keeps_all = super::marks::are_on() && out.contains(&PathPiece::Pid);
    let started = if keeps_all { Duration::ZERO } else { started };
    let destination = Destination {
        pattern: &config::get().out,
        directory: &image.directory,
        is_first_process: IS_FIRST.load(Relaxed),
        started,
    };
    Some((process, destination))
}
