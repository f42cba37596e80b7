//! Finds what holds each site's blocks. Safe code; runs in a check.
//!
//! The search goes breadth first from one kind of root after another, the easiest to name first, so
//! that each block is reached once and by a short path. Paths are kept by site and not by block.

mod meetings;
mod origins;
mod paths;

pub use origins::{Root, start};
pub use paths::{Holders, Parent, Step};

use crate::events::watchers::Allocation;
use crate::heap::Block;
use crate::scan::blocks::{BlockRef, Blocks, Reachability};
use crate::scan::resources::targets::{self, ResourceIndex};
use crate::scan::roots::Trust;
use crate::scan::sites::AllocatedBy;
use crate::scan::tracer::{Order, Targets, Tracer, Word, Worklist};
use crate::scan::{References, Subject, heuristics, python};
use crate::unwind::SiteId;
use meetings::Meetings;
use origins::Origin;
use paths::Paths;

impl Holders {
    /// Changes the blocks' reachability.
    pub fn search(subject: &Subject<'_>) -> Self {
        let (mut items, mut spans) = (Vec::new(), Vec::new());
        for inventory in subject.inventories() {
            let found = targets::spans_of(inventory, &subject.blocks).into_iter();
            spans.extend(found.map(|(span, index)| (span, items.len() + index)));
            items.extend(inventory.items.iter().map(|item| Some(item.allocation)));
        }
        let targets = &AnyBlock {
            host: &subject.blocks,
            resources: (!spans.is_empty()).then(|| ResourceIndex::new(spans)),
        };
        let mut search = Search {
            subject,
            targets,
            python: References::new(subject.memory, subject.sites),
            paths: Paths::default(),
            meetings: Meetings::default(),
            unreached: items,
            doubtful: Some(Vec::new()),
        };
        let tracer = &mut Tracer::new(subject.memory, Order::BreadthFirst);
        for rank in origins::by_rank(subject) {
            rank.iter()
                .for_each(|origin| search.read_origin(tracer, origin));
            search.follow(tracer);
        }
        for (address, parent) in search.doubtful.take().unwrap_or_default() {
            if let Some(found) = subject.blocks.find(address) {
                search.enter(&found, parent, &mut tracer.worklist);
            }
        }
        search.follow(tracer);
        search.paths.finish()
    }
}

struct AnyBlock<'a> {
    host: &'a Blocks<'a>,
    resources: Option<ResourceIndex>,
}

impl AnyBlock<'_> {
    #[inline(always)]
    fn resources_for(&self, word: usize) -> Option<&ResourceIndex> {
        self.resources.as_ref().filter(|index| index.may_hold(word))
    }
}

impl Targets for AnyBlock<'_> {
    #[inline(always)]
    fn may_hold(&self, word: usize) -> bool {
        self.host.may_hold(word) | self.resources_for(word).is_some()
    }

    #[inline(always)]
    fn prefetch(&self, word: usize) {
        self.host.prefetch(word);
    }
}

/// A block that is yet to be read is tagged with the parent of what it points to.
struct Search<'a> {
    subject: &'a Subject<'a>,
    targets: &'a AnyBlock<'a>,
    python: Option<References<'a>>,
    paths: Paths,
    meetings: Meetings,
    /// Each item of the inventories, until it is reached. Paths end at those.
    unreached: Vec<Option<Allocation>>,
    /// Blocks met through an interior pointer, which wait until no better path is left.
    doubtful: Option<Vec<(usize, Parent)>>,
}

impl Search<'_> {
    fn read_origin(&mut self, tracer: &mut Tracer<'_, Parent>, origin: &Origin) {
        self.paths.begin_origin(origin.has_names());
        let memory = self.subject.memory;
        for (trust, words, spans) in &origin.parts {
            // A root gets its number only once it has led to a block, so this tag is not used.
            tracer.read(
                words,
                spans,
                Parent::Root(0),
                self.targets,
                |word, worklist| {
                    let Word { value, address, .. } = word;
                    let root = |paths: &mut Paths, site| {
                        paths.root(address, site, || origin.root_at(address, memory))
                    };
                    self.visit(value, *trust, None, root, worklist);
                },
            );
        }
    }

    fn follow(&mut self, tracer: &mut Tracer<'_, Parent>) {
        tracer.follow(self.targets, |word, worklist| {
            self.visit(
                word.value,
                Trust::All,
                Some(word.tag),
                |_, _| word.tag,
                worklist,
            )
        });
    }

    /// `from` is the step that the word lies in, unless it lies in a root.
    #[inline(always)]
    fn visit(
        &mut self,
        word: usize,
        trust: Trust,
        from: Option<Parent>,
        parent: impl Fn(&mut Paths, SiteId) -> Parent,
        worklist: &mut Worklist<'_, Parent>,
    ) {
        let Subject {
            blocks,
            sites,
            vendors,
            ..
        } = self.subject;
        if let Some(index) = self.targets.resources_for(word)
            && trust != Trust::RuntimeBlocks
        {
            for (item, _) in index.find(word) {
                if let Some(allocation) = &self.unreached[item].take() {
                    let parent = parent(&mut self.paths, allocation.site);
                    self.paths.add(parent, allocation);
                }
            }
        }
        let Some(found) = blocks.find(word) else {
            return;
        };
        if found.reachability() == Reachability::Reachable {
            // Unrelated Python objects are all made by the same few calls.
            if let Some(Parent::Step(from)) = from.filter(|_| !sites.is_pythons(found.block.site)) {
                self.meetings
                    .meet(from, &found.block, &mut self.paths, sites);
            }
            return;
        }
        let word = self
            .python
            .as_ref()
            .map_or(Some(word), |it| it.resolve(word, &found));
        let Some(word) = word.filter(|&word| trust.admits(word, &found.block, sites)) else {
            return;
        };
        // The driver has its own copy of every address, and is not what anyone is looking for.
        if vendors
            .as_ref()
            .is_some_and(|vendors| vendors.is_drivers_own(found.block.site))
        {
            return found.set(Reachability::Reachable);
        }
        let parent = parent(&mut self.paths, found.block.site);
        let is_doubtful = !self.is_sound(word, &found.block);
        match self.doubtful.as_mut().filter(|_| is_doubtful) {
            None => self.enter(&found, parent, worklist),
            Some(doubtful) if found.reachability() == Reachability::Unreached => {
                found.set(Reachability::Possible);
                doubtful.push((found.block.address, parent));
            }
            Some(_) => {}
        }
    }

    /// Whether the classification takes this word for a true pointer to the block.
    #[inline(always)]
    fn is_sound(&self, word: usize, block: &Block) -> bool {
        word == block.address
            || self.subject.sites.allocated_by(block.site) == AllocatedBy::System
            || heuristics::explain(self.subject.memory, block, word).is_some()
    }

    #[inline]
    fn enter(&mut self, found: &BlockRef, parent: Parent, worklist: &mut Worklist<'_, Parent>) {
        if found.reachability() == Reachability::Reachable {
            return;
        }
        found.set(Reachability::Reachable);
        // The loader's blocks, such as those of dynamic TLS, are no step of a path.
        let step = match self.subject.sites.allocated_by(found.block.site) {
            AllocatedBy::System => parent,
            _ => self.paths.add(parent, &found.block.into()),
        };
        self.meetings.remember(found.block.address, parent, step);
        match &self.python {
            None => worklist.add_block(found.block.span(), step),
            Some(python) => python.add_block(&found.block, step, worklist),
        }
        if self.subject.sites.is_pythons(found.block.site) {
            self.enter_object(&found.block, step, worklist);
        }
    }

    #[inline(never)]
    fn enter_object(&mut self, block: &Block, step: Parent, worklist: &mut Worklist<'_, Parent>) {
        let Some(&References { objects, .. }) = self.python.as_ref() else {
            return;
        };
        if let Some(new) = self.paths.if_new(step) {
            let object = objects.in_block(block.span());
            new.is_object_storage = object.is_none();
            new.object_type = object.and_then(|object| objects.type_name(&object));
        }
        let Subject { blocks, sites, .. } = self.subject;
        if let Some(address) = python::address_in(block, blocks, sites, objects) {
            self.visit(
                address,
                Trust::StartsOnly,
                Some(step),
                |_, _| step,
                worklist,
            );
        }
    }
}
