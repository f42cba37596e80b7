//! Validates a dump's indices and sums, so that later stages can index and add without failing.

use anyhow::{Context, Result, ensure};
use leakshim_schema::python::Splice;
use leakshim_schema::{Dump, Frame, HeldFrom, Opener, SiteAmount};

/// A report repeats a path for each frame, and a function's name for each record. This is room for
/// the longest path that can be opened, even if no byte of it is UTF-8.
const MAX_NAME_BYTES: usize = 16 << 10;
/// A report repeats a holder's path for each of its steps. The shim records at most 16.
const MAX_PER_HISTORY: usize = 64;
const MAX_PATH_STEPS: u8 = 64;

pub fn dump(dump: &Dump) -> Result<()> {
    let paths = dump.modules.iter().map(|module| {
        let exact = module.path_bytes.as_ref().map_or(0, Vec::len);
        exact.max(module.path.len())
    });
    let functions = dump.stacks.iter().map(|stack| stack.function.len());
    ensure!(
        paths
            .chain(functions)
            .all(|length| length <= MAX_NAME_BYTES),
        "a module's path or a function's name is longer than 16 KiB"
    );
    for module in &dump.modules {
        let id = module.build_id.as_deref().unwrap_or_default();
        ensure!(
            id.bytes().all(|digit| digit.is_ascii_hexdigit()),
            "the build id of {} is not hexadecimal",
            module.path
        );
    }
    for &Frame(module, _) in &dump.frames {
        module.map_or(Ok(()), |index| in_range("module", index, &dump.modules))?;
    }
    for &index in dump.stacks.iter().flat_map(|stack| &stack.frames) {
        in_range("frame", index, &dump.frames)?;
    }

    let stack = |index| in_range("stack", index, &dump.stacks);
    for scope in dump.stacks.iter().filter_map(|stack| stack.scope) {
        in_range("scope", scope, &dump.scopes)?;
    }
    ensure!(
        dump.scopes.iter().all(|name| name.len() <= MAX_NAME_BYTES),
        "a scope's name is longer than 16 KiB"
    );
    let members = dump.cycles.iter().flat_map(|cycle| &cycle.members);
    let left_behind = dump.errors.iter().flat_map(|error| &error.left_behind);
    for &index in members.chain(left_behind).chain(&dump.signalled_at) {
        stack(index)?;
    }
    let (mut bytes, mut count) = (0, 1);
    for (_, heap) in dump.heaps() {
        for record in &heap.records {
            stack(record.stack)?;
            record.owner.map_or(Ok(()), stack)?;
            record.cuda.owner.map_or(Ok(()), stack)?;
            record.cuda.reclaimed_at.map_or(Ok(()), stack)?;
            add(&mut bytes, record.bytes)?;
            add(&mut bytes, record.indirect_bytes)?;
            add(&mut count, record.blocks.max(1))?;
        }
    }
    for threads in &dump.thread_stacks {
        stack(threads.stack)?;
    }
    for descriptor in &dump.open_descriptors {
        if let Opener::Program(index) = descriptor.opener {
            stack(index)?;
        }
    }
    for buffers in &dump.unchecked_buffers {
        stack(buffers.stack)?;
    }
    for error in &dump.errors {
        stack(error.stack)?;
        error.allocated_at.map_or(Ok(()), stack)?;
        error.freed_at.map_or(Ok(()), stack)?;
        error
            .earlier_life
            .into_iter()
            .flatten()
            .try_for_each(stack)?;
        add(&mut count, error.count)?;
    }
    for &frame in dump.recursions.values().flatten() {
        in_range("frame", frame, &dump.frames)?;
    }
    python(dump)?;
    diagnostics(dump)
}

fn python(dump: &Dump) -> Result<()> {
    let frames = dump.python.as_ref().map_or(&[][..], |it| &it.frames);
    if let Some(python) = &dump.python {
        in_range("module", python.module, &dump.modules)?;
    }
    for &Splice(_, frame) in dump.stacks.iter().flat_map(|stack| &stack.python) {
        in_range("Python frame", frame, frames)?;
    }
    let types = dump.stacks.iter().map(|stack| &stack.object_type);
    let types = types.chain(dump.holders.iter().map(|holder| &holder.object_type));
    let names = frames.iter().flat_map(|it| [&it.file, &it.function]);
    ensure!(
        names
            .chain(types.flatten())
            .all(|name| name.len() <= MAX_NAME_BYTES),
        "the name of a Python file, function or type is longer than 16 KiB"
    );
    Ok(())
}

fn diagnostics(dump: &Dump) -> Result<()> {
    let stack = |index| in_range("stack", index, &dump.stacks);
    let sites = |sites: &mut dyn Iterator<Item = &SiteAmount>| -> Result<()> {
        let mut sum = 0;
        for site in sites {
            stack(site.stack)?;
            add(&mut sum, site.live.bytes)?;
            add(&mut sum, site.live.blocks)?;
        }
        Ok(())
    };
    sites(&mut dump.holders.iter().map(|holder| &holder.site))?;
    let mut path_lengths: Vec<u8> = Vec::new();
    for (place, holder) in dump.holders.iter().enumerate() {
        match holder.from {
            // Only an earlier one, or a path could go round for ever.
            HeldFrom::Blocks(index) => in_range("holder", index, &dump.holders[..place])?,
            HeldFrom::Global(index) | HeldFrom::ThreadLocal(_, index) => {
                in_range("frame", index, &dump.frames)?
            }
            _ => {}
        }
        let before = match holder.from {
            HeldFrom::Blocks(index) => path_lengths[index as usize],
            _ => 0,
        };
        ensure!(
            before < MAX_PATH_STEPS,
            "a holder's path has more than {MAX_PATH_STEPS} steps"
        );
        path_lengths.push(before + 1);
    }
    sites(&mut dump.losses.iter().map(|loss| &loss.site))?;
    for loss in &dump.losses {
        stack(loss.holder_allocated_at)?;
        stack(loss.holder_freed_at)?;
    }
    for pressure in &dump.pressure {
        stack(pressure.stack)?;
        sites(&mut pressure.state.sites.iter())?;
    }
    let mut pins = dump.resident.iter().flat_map(|resident| &resident.pins);
    pins.try_for_each(|pin| stack(pin.stack))?;
    let mut held_by = dump.held_by.clone();
    if let Some(growth) = &dump.growth {
        for state in growth
            .samples
            .iter()
            .chain(growth.peaks.values())
            .chain([&growth.last])
        {
            sites(&mut state.sites.iter())?;
        }
        sites(&mut growth.growing.iter().map(|growing| &growing.site))?;
        held_by.extend(growth.growing.iter().flat_map(|growing| &growing.held_by));
        for history in growth.histories.iter().flat_map(|run| &run.sites) {
            stack(history.site.stack)?;
            ensure!(
                history.held_by.len().max(history.course.windows.len()) <= MAX_PER_HISTORY,
                "a site's history has more than {MAX_PER_HISTORY} windows or holders"
            );
            held_by.extend(&history.held_by);
        }
    }
    let mut held_by = held_by.into_iter();
    held_by.try_for_each(|index| in_range("holder", index, &dump.holders))
}

fn in_range<T>(name: &str, index: u32, table: &[T]) -> Result<()> {
    ensure!(
        (index as usize) < table.len(),
        "{name} index {index} is out of range: there are {}",
        table.len()
    );
    Ok(())
}

fn add(sum: &mut u64, term: u64) -> Result<()> {
    *sum = sum
        .checked_add(term)
        .context("its totals overflow 64 bits")?;
    Ok(())
}
