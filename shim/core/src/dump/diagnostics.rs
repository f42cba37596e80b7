//! Puts the opt-in diagnostics into the dump. Safe code; runs in a check.

use super::stacks::StackTable;
use crate::config;
use crate::diagnostics::diagnosis::Diagnosis;
use crate::diagnostics::growth::sites::{Live, Site, TopSites};
use crate::diagnostics::growth::survey::{self, Survey};
use crate::diagnostics::growth::totals::{ARE_PARTIAL, peak_allocs, weight};
use crate::diagnostics::growth::{pressure, timeline};
use crate::diagnostics::holders::{Holders, Parent, Root, Step};
use crate::scan::sites::Sites;
use leakshim_schema::{
    Amount, Dump, FORMAT_VERSION, Growth, HeldFrom, Histories, History, Holder, HolderIndex, Loss,
    Moment, Pressure, SiteAmount, Space, State,
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

pub fn add(dump: &mut Dump, diagnosis: &Diagnosis, sites: &Sites, stacks: &mut StackTable<'_>) {
    let config = config::get();
    let mut writer = Writer {
        stacks,
        holders: Vec::new(),
        written: FxHashMap::default(),
    };
    dump.held_by = writer.holders(diagnosis.holders(), &diagnosis.holders().chief);
    dump.growth = match (&diagnosis.survey, survey::before_exit()) {
        (Some(survey), _) => Some(writer.growth(survey, diagnosis.holders(), false)),
        (None, Some((survey, holders))) => Some(writer.growth(survey, holders, true)),
        (None, None) => None,
    };
    let is_variable = |holder: &Holder| matches!(holder.from, HeldFrom::Python(_));
    if dump.growth.is_some() || writer.holders.iter().any(is_variable) {
        dump.leakshim_dump = FORMAT_VERSION;
    }
    for (&(space, stack, holder), &amount) in &diagnosis.losses {
        dump.losses.push(Loss {
            site: writer.site(Live {
                space,
                site: stack,
                amount,
            }),
            holder_size: holder.size.map(u64::from),
            holder_allocated_at: writer.stacks.index_of(holder.allocated_at),
            holder_freed_at: writer.stacks.index_of(holder.freed_at),
        });
    }
    dump.pressure = writer.pressure(sites);
    dump.holders = writer.holders;
    if config.growth && survey::is_too_late() {
        dump.notes.push("growth could be judged only after the static destructors, so a cache that they freed is not listed".into());
    }
    if ARE_PARTIAL.load(Relaxed) {
        dump.notes
            .push("there was no room to follow the growth of every site".into());
    }
}

struct Writer<'a, 'b> {
    stacks: &'a mut StackTable<'b>,
    holders: Vec<Holder>,
    /// By the step's address.
    written: FxHashMap<*const Step, HolderIndex>,
}

impl Writer<'_, '_> {
    fn site(&mut self, live: Live) -> SiteAmount {
        SiteAmount {
            space: live.space,
            stack: self.stacks.index_of(live.site),
            live: live.amount,
        }
    }

    fn whole_state(&mut self, at: Moment, mut sites: Vec<Live>) -> State {
        sites.sort_by_key(|live| Reverse(weight(live.amount)));
        let mut state = State {
            at,
            ..State::default()
        };
        for live in sites {
            *state.totals.entry(live.space).or_default() += live.amount;
            state.sites.push(self.site(live));
        }
        state
    }

    fn state_of(&mut self, at: Moment, top_sites: &TopSites) -> State {
        let totals = Space::ALL.into_iter().zip(top_sites.totals);
        let mut largest = top_sites.largest;
        largest.sort_by_key(|live| Reverse(weight(live.amount)));
        let largest = largest.into_iter().filter(|live| live.amount.blocks > 0);
        State {
            at,
            totals: totals.filter(|(_, total)| total.blocks > 0).collect(),
            sites: largest.map(|live| self.site(live)).collect(),
        }
    }

    fn growth(&mut self, survey: &Survey, holders: &Holders, is_before_exit: bool) -> Growth {
        let samples = timeline::samples();
        let mut moments: Vec<_> = samples
            .iter()
            .map(|(at, _)| *at)
            .chain([survey.at.moment(), timeline::now()])
            .collect();
        moments.sort_by_key(|moment| moment.allocs);
        let mut growth = Growth {
            last: self.whole_state(survey.at.moment(), survey.sites.clone()),
            is_before_exit,
            ..Growth::default()
        };
        growth.samples = samples
            .iter()
            .map(|(at, top_sites)| self.state_of(*at, top_sites))
            .collect();
        for space in Space::ALL {
            if let Some(allocs) = peak_allocs(space) {
                let mut sites = survey::live_sites(Site::at_peak);
                sites.retain(|live| live.space == space);
                growth
                    .peaks
                    .insert(space, self.whole_state(estimate(&moments, allocs), sites));
            }
        }
        growth.histories = Some(Histories {
            from: survey.from,
            is_warm: survey.is_warm,
            until: survey.at,
            sites: survey::before_drain(|earlier| self.histories(survey, holders, earlier)),
        });
        growth
    }

    /// A site that has mostly been freed gets the holders that it had `earlier`.
    fn histories(
        &mut self,
        survey: &Survey,
        holders: &Holders,
        earlier: Option<&Holders>,
    ) -> Vec<History> {
        let mut held: FxHashMap<_, Amount> = FxHashMap::default();
        for step in &holders.steps {
            *held.entry(step.live.site).or_default() += step.live.amount;
        }
        let histories = survey.courses.iter().map(|(live, resource, course)| {
            let is_drained = weight(live.amount) < weight(course.high).div_ceil(2);
            let earlier = earlier.filter(|it| is_drained && !it.of(live.site).is_empty());
            let holders = earlier.unwrap_or(holders);
            History {
                site: self.site(*live),
                resource: *resource,
                course: course.clone(),
                held_by: self.holders(holders, holders.of(live.site)),
                unheld: live
                    .amount
                    .less(held.remove(&live.site).unwrap_or_default()),
            }
        });
        histories.collect()
    }

    fn holders(&mut self, holders: &Holders, steps: &[u32]) -> Vec<HolderIndex> {
        steps
            .iter()
            .map(|&step| self.holder(holders, step))
            .collect()
    }

    /// Paths are short, which bounds the recursion.
    fn holder(&mut self, holders: &Holders, step: u32) -> HolderIndex {
        let step = &holders.steps[step as usize];
        if let Some(&index) = self.written.get(&std::ptr::from_ref(step)) {
            return index;
        }
        let holder = Holder {
            from: match step.parent {
                Parent::Step(parent) => HeldFrom::Blocks(self.holder(holders, parent)),
                Parent::Root(root) => self.root(holders.roots[root as usize].clone()),
            },
            site: self.site(step.live),
            repeats: step.repeats,
            skips: step.skips,
            object_type: step.object_type.clone(),
            is_object_storage: step.is_object_storage,
        };
        let index = self.holders.len() as HolderIndex;
        self.holders.push(holder);
        self.written.insert(step, index);
        index
    }

    fn root(&mut self, root: Root) -> HeldFrom {
        match root {
            Root::Global(module, address) => {
                HeldFrom::Global(self.stacks.place_in(module, address))
            }
            Root::ThreadLocal(thread, module, offset) => {
                HeldFrom::ThreadLocal(thread, self.stacks.place_in(module, offset))
            }
            Root::ThreadData(thread) => HeldFrom::ThreadData(thread),
            Root::Stack(thread) => HeldFrom::Stack(thread),
            Root::Python(name) => HeldFrom::Python(name),
            Root::Mapping(start, name) => HeldFrom::Mapping(start as u64, name),
        }
    }

    fn pressure(&mut self, sites: &Sites) -> Vec<Pressure> {
        let all = pressure::all();
        let write = |event: &pressure::Pressure| Pressure {
            event: event.event,
            space: event.space,
            size: event.size as u64,
            stack: self.stacks.index_of(event.site),
            count: event.count,
            state: self.state_of(event.at, &event.top_sites),
        };
        let with_previous = all
            .iter()
            .zip([None].into_iter().chain(all.iter().map(Some)));
        let is_repeat = |event, previous: Option<_>| {
            previous.is_some_and(|previous| is_second_try(previous, event, sites))
        };
        let first_tries = with_previous.filter(|&(event, previous)| !is_repeat(event, previous));
        first_tries.map(|(event, _)| event).map(write).collect()
    }
}

/// When our `new` fails, the C++ runtime's own tries again, with malloc or another form of `new`.
fn is_second_try(first: &pressure::Pressure, second: &pressure::Pressure, sites: &Sites) -> bool {
    let nodes = sites.node(first.site).zip(sites.node(second.site));
    nodes.is_some_and(|(first, second)| {
        first.function.0.to_bytes().starts_with(b"_Zn")
            && first.function.0 != second.function.0
            && second
                .return_addresses()
                .iter()
                .take(3)
                .any(|&address| address == first.call_site())
    })
}

/// The clock is not read at each new peak, so its time is taken from the moments around it.
fn estimate(moments: &[Moment], allocs: u64) -> Moment {
    let (earlier, later) =
        moments.split_at(moments.partition_point(|moment| moment.allocs < allocs));
    let before = earlier.last().copied().unwrap_or_default();
    let after = later.first().copied().unwrap_or(before);
    let share = (allocs - before.allocs) as f64 / (after.allocs - before.allocs).max(1) as f64;
    let micros = before.micros + (after.micros.saturating_sub(before.micros) as f64 * share) as u64;
    Moment { allocs, micros }
}
