//! Writes the patterns, and reports where they have changed. Runs with none of our locks held.

use super::session::Session;
use super::transfers::{self, CHUNK};
use crate::config;
use crate::events::{Error, errors};
use crate::runtimes::cuda::block::Block;
use crate::runtimes::cuda::captures::Permit;
use crate::runtimes::cuda::driver::Status;
use crate::runtimes::cuda::padding::{FOOTER, HEADER, Padding};
use crate::unwind::SiteId;
use leakshim_schema::{Damage, Fault};
use std::ops::Range;

const HEADER_BYTE: u8 = 0xab;
const FOOTER_BYTE: u8 = 0xcd;
/// NaN at 16, 32 and 64 bits, at any alignment.
const POISON_BYTE: u8 = 0xff;
/// How many of the changed bytes a report shows.
const SHOWN: usize = 16;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Condition {
    Intact,
    Damaged,
    /// There is no such guard, or it could not be read.
    Unchecked,
}

/// A pattern's offsets from the start of its buffer, and its byte.
type Area = (Range<isize>, u8);

fn guards(block: &Block) -> [Area; 2] {
    let (size, Padding { header, footer, .. }) = (block.size as isize, block.padding);
    [
        (-(header as isize)..0, HEADER_BYTE),
        (size..size + footer as isize, FOOTER_BYTE),
    ]
}

fn contents(block: &Block) -> Area {
    (0..block.size as isize, POISON_BYTE)
}

fn fill(block: &Block, (offsets, byte): Area, stream: usize) -> Result<(), Status> {
    if offsets.is_empty() {
        return Ok(());
    }
    let address = block.value.wrapping_add_signed(offsets.start);
    transfers::fill(address, offsets.len(), byte, stream)
}

pub fn fill_new(block: &mut Block, stream: usize) -> Result<(), Status> {
    block.padding.was_queued = transfers::is_queueing();
    guards(block)
        .into_iter()
        .try_for_each(|area| fill(block, area, stream))?;
    poison(block, stream)
}

/// As [`fill_new`], and waits for it. The first buffer is read back, or else a driver that only
/// pretends to fill or to read would have the program blamed.
pub fn fill_new_now(block: &mut Block, session: &Session) -> Result<(), Status> {
    let sample = match guards(block) {
        [_, (footer, _)] if footer.is_empty() => (0..1, POISON_BYTE),
        [_, footer] => footer,
    };
    fill_new(block, session.stream)?;
    transfers::finish(session.stream)?;
    if transfers::is_proven() || compare(block, sample, session)?.is_none() {
        transfers::note_proof();
        Ok(())
    } else if block.padding.was_queued {
        transfers::stop_queueing();
        fill_new_now(block, session)
    } else {
        Err(Status::UNSUPPORTED)
    }
}

/// Does nothing unless the settings ask for poison.
pub fn poison(block: &Block, stream: usize) -> Result<(), Status> {
    match config::get().poison {
        true => fill(block, contents(block), stream),
        false => Ok(()),
    }
}

fn compare(
    block: &Block,
    (offsets, byte): Area,
    session: &Session,
) -> Result<Option<Damage>, Status> {
    let mut damage: Option<Damage> = None;
    let mut buffer = vec![0; offsets.len().min(CHUNK)];
    for start in offsets.clone().step_by(CHUNK) {
        let bytes = &mut buffer[..(start..offsets.end).len().min(CHUNK)];
        let address = block.value.wrapping_add_signed(start);
        transfers::read(address, bytes, session.stream)?;
        // Unlike a search, this is compiled to vector instructions.
        if bytes
            .iter()
            .fold(0, |changes, found| changes | found ^ byte)
            == 0
        {
            continue;
        }
        let first = bytes.iter().position(|&found| found != byte).unwrap_or(0);
        let last = bytes.iter().rposition(|&found| found != byte).unwrap_or(0);
        let damage = damage.get_or_insert_with(|| Damage {
            offset: start as i64 + first as i64,
            length: 0,
            found: bytes[first..=last].iter().copied().take(SHOWN).collect(),
        });
        damage.length = (start as i64 + last as i64 + 1 - damage.offset) as u64;
    }
    Ok(damage)
}

/// As [`compare`], but fails if the pattern may never have been written. A stream-ordered allocation
/// cannot wait to read its fill back, so the driver is tried only now that something looks wrong.
fn find_damage(block: &Block, area: Area, session: &Session) -> Result<Option<Damage>, Status> {
    let Some(damage) = compare(block, area, session)? else {
        return Ok(None);
    };
    if !transfers::is_proven() {
        match transfers::rehearse(session.stream) {
            Some(true) => transfers::note_proof(),
            Some(false) => {
                transfers::stop_queueing();
                return Err(Status::UNSUPPORTED);
            }
            None => {}
        }
    }
    match block.padding.was_queued && !transfers::is_queueing() {
        true => Err(Status::UNSUPPORTED),
        false => Ok(Some(damage)),
    }
}

fn report(block: &Block, fault: fn(Damage) -> Fault, damage: Damage, at: SiteId) {
    errors::report(Error {
        earlier_life: None,
        address: block.value.wrapping_add_signed(damage.offset as isize),
        fault: fault(damage),
        count: 1,
        site: at,
        size: block.size,
        allocated_at: Some(block.site),
        freed_at: None,
    });
}

pub fn read_guards(block: &Block, session: &Session) -> Result<[Option<Damage>; 2], Status> {
    let [header, footer] = guards(block);
    Ok([
        find_damage(block, header, session)?,
        find_damage(block, footer, session)?,
    ])
}

/// Each guard is reported once, however often it is checked.
pub fn report_guards(block: &mut Block, damage: [Option<Damage>; 2], at: SiteId) -> [Condition; 2] {
    let faults = [Fault::DeviceUnderrun, Fault::DeviceOverrun];
    let mut conditions = guards(block).map(|(offsets, _)| match offsets.is_empty() {
        true => Condition::Unchecked,
        false => Condition::Intact,
    });
    for (side, damage) in damage.into_iter().enumerate() {
        let Some(damage) = damage else { continue };
        conditions[side] = Condition::Damaged;
        if !std::mem::replace(&mut block.padding.reported[side], true) {
            report(block, faults[side], damage, at);
        }
    }
    conditions
}

/// Returns whether either is damaged.
pub fn check_guards(block: &mut Block, session: &Session, at: SiteId) -> Result<bool, Status> {
    let damage = read_guards(block, session)?;
    Ok(report_guards(block, damage, at).contains(&Condition::Damaged))
}

/// Returns whether the freed buffer has been written to.
pub fn check_poison(block: &Block, session: &Session, freed_at: SiteId) -> Result<bool, Status> {
    let damage = config::get()
        .poison
        .then(|| find_damage(block, contents(block), session));
    let damage = damage.transpose()?.flatten();
    Ok(damage
        .map(|damage| report(block, Fault::DeviceWriteAfterFree, damage, freed_at))
        .is_some())
}

/// The guards that another process has put around the allocation that it shares as `whole`. Their
/// outer halves are looked at, which a small overrun leaves alone.
pub fn exporters_padding(whole: &Block) -> Option<Padding> {
    let permit = Permit::take()?;
    let session = Session::open(whole, &permit).ok()?;
    let has = |offsets: Range<usize>, byte| {
        let area = (offsets.start as isize..offsets.end as isize, byte);
        matches!(compare(whole, area, &session), Ok(None))
    };
    let header = whole.size > HEADER + FOOTER && has(0..HEADER / 2, HEADER_BYTE);
    let footer = whole.size > FOOTER && has(whole.size - FOOTER / 2..whole.size, FOOTER_BYTE);
    (header || footer).then_some(Padding {
        allocated: whole.size,
        header: if header { HEADER as u16 } else { 0 },
        footer: if footer { FOOTER as u16 } else { 0 },
        ..Padding::default()
    })
}
