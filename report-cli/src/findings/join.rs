//! The rules by which sites have one cause. Each rule gives a site a key, and sites that share any
//! key are joined. When in doubt a rule keeps sites apart, since a merged fault would be overlooked.

use super::companions::Companions;
use super::site::{Evidence, Site};
use crate::report::attribution::{Attribution, Place};
use crate::report::causes::Cause;
use crate::report::growth::Fate;
use crate::report::labels::{self, Role};
use crate::report::{Error, Policy, Report};
use crate::symbolize::{Stack, StackKey, names};
use crate::union_find::UnionFind;
use leakshim_schema::{Fault, Kind};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::{Discriminant, discriminant};

/// How many lost blocks may lie between a device block and the definitely lost one that leads to it.
const MAX_OWNERS: usize = 16;
/// Fewer lines than this that lose one type's blocks may well be faults of their own.
const MANY_LINES: usize = 4;

#[derive(Clone, Eq, Hash, PartialEq)]
enum Key<'a> {
    /// The line that is responsible for blocks of this kind.
    Line(Kind, Place<'a>),
    /// The lines that made a cycle's members.
    Cycle(BTreeSet<Place<'a>>),
    /// The line that made a cycle's first member, and its caller. The other members may vary.
    CycleFrom(Place<'a>, Option<Place<'a>>),
    /// The free that lost the blocks.
    Free(*const Cause),
    /// The same in any process: the lines that freed and made their last holder.
    Holder(Place<'a>, Place<'a>),
    /// The class or the function that filled containers which were never destroyed.
    Containers(&'a str),
    /// An error's line, and the function that this calls. One closing brace may destroy several
    /// smart pointers, which only their types tell apart.
    Error(Discriminant<Fault>, Place<'a>, Option<&'a str>),
    /// The line that allocated the misused block, and the one that freed it.
    Misused(Discriminant<Fault>, Place<'a>, Option<Place<'a>>),
    /// The line that made objects which are deleted through their base class.
    Derived(Place<'a>),
    /// The identity of the root that keeps growing.
    Growth(Fate, &'a str),
    /// The line whose blocks grew, where their holder is not known.
    Grown(Place<'a>),
    Crash(i32, Place<'a>),
}

/// For each site, a number that is equal for the sites with one cause.
pub fn causes(sites: &mut [Site<'_>], policy: &Policy) -> Vec<usize> {
    let faulty_types = find_faulty_types(sites, policy);
    let (mut sets, mut numbers) = (UnionFind::new(sites.len()), 0..);
    for sites in sites.chunk_by(|one, other| one.process == other.process) {
        let mut rules = Rules::new(sites, policy, &faulty_types);
        let companions = Companions::among(sites, policy);
        for (site, number) in sites.iter().zip(&mut numbers) {
            let with_block = companions
                .line_of(site)
                .map(|line| Key::Line(Kind::Definite, line));
            for key in rules.keys(site).into_iter().chain(with_block) {
                sets.join(number, key);
            }
        }
    }
    sets.numbers()
}

/// The makers whose blocks are lost at many lines, even by a caller that released its block. Then
/// the type's own destructor or reference count is at fault, and no fix at those lines would help.
fn find_faulty_types<'a>(sites: &mut [Site<'a>], policy: &Policy) -> HashSet<Place<'a>> {
    let (mut owners, mut makers) = (HashMap::<_, HashSet<_>>::new(), Vec::new());
    let mut faulty = HashSet::new();
    for site in sites.iter().filter(|site| site.is(Kind::Definite)) {
        let made = site.attribution(policy);
        let [maker, owner] = [made.maker, made.owner].map(|at| Place::from(made.frame(at)));
        if owner != maker {
            owners.entry(maker).or_default().insert(owner);
        }
        faulty.extend(made.was_released.then_some(maker));
        makers.push(maker);
    }
    faulty.retain(|maker| {
        owners
            .get(maker)
            .is_some_and(|lines| lines.len() >= MANY_LINES)
    });
    for (site, maker) in sites
        .iter_mut()
        .filter(|site| site.is(Kind::Definite))
        .zip(makers)
    {
        site.blames_maker = faulty.contains(&maker);
    }
    faulty
}

/// For the sites of one process.
struct Rules<'a, 'p> {
    report: &'a Report,
    policy: &'p Policy,
    faulty_types: &'p HashSet<Place<'a>>,
    /// For a stack whose blocks are only indirectly lost, that of a lost block which holds them.
    owners: HashMap<StackKey, &'a Stack>,
    /// The stacks of blocks that a mismatched release left behind.
    left_behind: HashSet<StackKey>,
    /// The classes whose constructors made blocks that are definitely lost.
    classes: HashSet<&'a str>,
    /// The keys of each owner, by the address of its frames. One may own very many sites.
    known: HashMap<*const (), Vec<Key<'a>>>,
}

impl<'a, 'p> Rules<'a, 'p> {
    fn new(sites: &[Site<'a>], policy: &'p Policy, faulty_types: &'p HashSet<Place<'a>>) -> Self {
        let report = sites[0].report;
        let errors = report.shown_errors().flat_map(|error| &error.parts);
        let left_behind = errors.flat_map(|error| &error.left_behind);
        let definite = sites.iter().filter(|site| site.is(Kind::Definite));
        let classes = definite.filter_map(|site| {
            let made = Attribution::innermost(site.stack(), &[]);
            names::constructed(made.name(made.first))
        });
        Self {
            report,
            policy,
            faulty_types,
            owners: owners(report),
            left_behind: left_behind.map(Stack::key).collect(),
            classes: classes.collect(),
            known: HashMap::new(),
        }
    }

    fn keys(&mut self, site: &Site<'a>) -> Vec<Key<'a>> {
        let line = |at: &Attribution<'a>| Place::from(at.frame(at.owner));
        match site.evidence {
            Evidence::Leak(_, record, part) => match (record.kind, &part.owner) {
                (Kind::Definite, _) => self.of_definite(site),
                (Kind::Indirect, Some(owner)) => self.of_owner(owner),
                (Kind::Indirect, None) => self.of_lost(&part.stack),
                (kind, _) => vec![Key::Line(kind, line(&site.attribution(self.policy)))],
            },
            Evidence::Error(_, error) => self.of_error(error),
            Evidence::Growth(holder, growing) => match (&holder.root, holder.fate) {
                (Some(root), fate) => vec![Key::Growth(fate, &root.identity)],
                (None, Fate::Lost) => self.of_lost(&growing.stack),
                (None, _) => vec![Key::Grown(line(&site.attribution(self.policy)))],
            },
            Evidence::Crash(crash) => vec![Key::Crash(
                crash.signal,
                line(&site.attribution(self.policy)),
            )],
        }
    }

    /// The keys that definitely lost blocks have by their stack alone.
    fn of_lost(&self, stack: &'a Stack) -> Vec<Key<'a>> {
        let made = Attribution::of_allocation(stack, &self.policy.wrappers);
        let maker = Some(made.frame(made.maker).into()).filter(|it| self.faulty_types.contains(it));
        let line = maker.unwrap_or_else(|| made.frame(made.owner).into());
        let cycles = &self.report.cycles;
        let Some(cycle) = (!cycles.is_empty())
            .then(|| cycles.get(&stack.key()))
            .flatten()
        else {
            return vec![Key::Line(Kind::Definite, line)];
        };
        // Which member is the definitely lost one is a matter of chance.
        let members = cycle.members.iter().map(|stack| self.owning_line(stack));
        let caller = made.frames[made.owner + 1..]
            .iter()
            .find(|(_, is_own)| *is_own);
        let mut keys = vec![
            Key::Cycle(members.collect()),
            Key::CycleFrom(line, caller.map(|&(frame, _)| frame.into())),
        ];
        // A ring of plain pointers may be a list that was simply forgotten, as shorter ones were.
        keys.extend((!cycle.is_shared).then_some(Key::Line(Kind::Definite, line)));
        keys
    }

    fn owning_line(&self, stack: &'a Stack) -> Place<'a> {
        let made = Attribution::of_allocation(stack, &self.policy.wrappers);
        made.frame(made.owner).into()
    }

    fn of_definite(&self, site: &Site<'a>) -> Vec<Key<'a>> {
        let stack = site.stack();
        let mut keys = self.of_lost(stack);
        if site.cycle().is_some_and(|cycle| cycle.is_shared) {
            // The last `shared_ptr` from outside the cycle was let go rightly, wherever that was.
        } else if let Some(cause) = site.cause {
            keys.push(Key::Free(cause));
            keys.extend(cause.holders.first().map(|holder| {
                let freed = Attribution::innermost(&holder.freed_at, &self.policy.wrappers);
                let made = Attribution::of_allocation(&holder.allocated_at, &self.policy.wrappers);
                Key::Holder(freed.innermost_place(), made.frame(made.maker).into())
            }));
        } else if labels::role(stack) == Role::Storage && !self.left_behind.contains(&stack.key()) {
            // A container's storage is lost directly only if its destructor did not run, and then
            // neither did those of the other members.
            let made = Attribution::innermost(stack, &self.policy.wrappers);
            let function = made.name(made.owner);
            let class = function.rsplit_once("::").map(|(scope, _)| scope);
            let maker = class
                .filter(|it| self.classes.contains(it))
                .unwrap_or(function);
            keys.extend((!maker.is_empty()).then_some(Key::Containers(maker)));
        }
        keys
    }

    fn of_owner(&mut self, mut owner: &'a Stack) -> Vec<Key<'a>> {
        let address = owner.sites().as_ptr().cast();
        if !self.known.contains_key(&address) {
            for _ in 0..MAX_OWNERS {
                owner = self.owners.get(&owner.key()).unwrap_or(&owner);
            }
            self.known.insert(address, self.of_lost(owner));
        }
        self.known[&address].clone()
    }

    fn of_error(&self, error: &'a Error) -> Vec<Key<'a>> {
        let freed = Attribution::of_release(&error.stack, &self.policy.wrappers);
        let line = |position| Place::from(freed.frame(position));
        let made = error.allocated_at.as_ref().map(|it| self.owning_line(it));
        let fault = discriminant(&error.fault);
        let called = freed.frame(freed.first.saturating_sub(1)).symbol;
        let called = called.linkage_name.as_deref().or(called.mangled.as_deref());
        // Damage is found at some later free or at exit, which says nothing of who did it.
        let mut keys = match error.fault.damage().and(made) {
            Some(made) => vec![Key::Misused(fault, made, None)],
            None => vec![Key::Error(fault, line(freed.owner), called)],
        };
        keys.extend(made.map(|made| Key::Misused(fault, made, Some(line(freed.first)))));
        keys.extend(
            made.filter(|_| error.is_delete_through_base())
                .map(Key::Derived),
        );
        keys.extend(
            error
                .left_behind
                .iter()
                .flat_map(|stack| self.of_lost(stack)),
        );
        keys
    }
}

/// A device block names the block that holds it, which may itself be indirectly lost.
fn owners(report: &Report) -> HashMap<StackKey, &Stack> {
    let mut owners = HashMap::new();
    if report.sections.len() > 1 {
        let records = || report.sections.iter().flat_map(|section| &section.records);
        for part in records().flat_map(|record| &record.parts) {
            owners.extend(part.owner.as_ref().map(|owner| (part.stack.key(), owner)));
        }
        let definite = records().filter(|record| record.kind == Kind::Definite);
        for part in definite.flat_map(|record| &record.parts) {
            owners.remove(&part.stack.key());
        }
    }
    owners
}
