//! Checks what the types cannot, so that later stages may index and add freely.

use anyhow::{Context, Result, ensure};
use leakshim_schema::{Dump, Frame};

pub fn dump(dump: &Dump) -> Result<()> {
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
    let (mut bytes, mut count) = (0, 1);
    let others = [&dump.device, &dump.pinned, &dump.handles];
    for heap in others.into_iter().flatten().chain([&dump.host]) {
        for record in &heap.records {
            stack(record.stack)?;
            record.cuda.owner.map_or(Ok(()), stack)?;
            record.cuda.reclaimed_at.map_or(Ok(()), stack)?;
            add(&mut bytes, record.bytes)?;
            add(&mut bytes, record.indirect_bytes)?;
            add(&mut count, record.blocks.max(1))?;
        }
    }
    for error in &dump.errors {
        stack(error.stack)?;
        error.allocated_at.map_or(Ok(()), stack)?;
        error.freed_at.map_or(Ok(()), stack)?;
        add(&mut count, error.count)?;
    }
    Ok(())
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
