//! Which file of a crate uses which other, and the cycles in that.
//!
//! A path counts as a use of the file that defines its item, not of a `mod.rs` that re-exports it.
//! Method calls have no path, so they are not seen.

use super::modules::{Module, ModuleId, parse_crate};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

/// For each file, the files that it uses, each with the first item that it takes from there.
pub struct ImportGraph(BTreeMap<String, BTreeMap<String, String>>);

impl ImportGraph {
    pub fn of(folder: &Path) -> Self {
        let modules = parse_crate(folder);
        let file_of = |id: ModuleId| {
            let file = modules[id].file.strip_prefix(folder).unwrap();
            file.display().to_string()
        };
        let mut resolver = Resolver {
            modules: &modules,
            in_progress: Vec::new(),
        };
        let mut edges = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (user, module) in modules.iter().enumerate() {
            let uses = edges.entry(file_of(user)).or_default();
            let paths = module.used_paths.iter().map(|path| (path, false));
            for (path, is_glob) in paths.chain(module.globs.iter().map(|path| (path, true))) {
                let (owner, name) = match resolver.resolve(user, path, is_glob) {
                    Some(Target::Item(owner, name)) => (owner, name),
                    Some(Target::Module(owner)) if is_glob => (owner, "*"),
                    _ => continue,
                };
                if file_of(owner) != file_of(user) {
                    uses.entry(file_of(owner)).or_insert(name.to_owned());
                }
            }
        }
        Self(edges)
    }

    /// Each file with each file that it uses.
    pub fn edges(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.0.iter();
        all.flat_map(|(user, uses)| uses.keys().map(move |owner| (&**user, &**owner)))
    }

    pub fn edge_count(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    /// Enough cycles to name every file that is in one, each as a line for each of its steps.
    pub fn cycles(&self) -> Vec<Vec<String>> {
        let (mut cycles, mut named) = (Vec::new(), BTreeSet::new());
        for file in self.0.keys() {
            if !named.contains(file.as_str())
                && let Some(files) = self.shortest_cycle(file)
            {
                let steps = files.windows(2).map(|step| {
                    let (user, owner) = (step[0], step[1]);
                    format!("{user} uses {} from {owner}", self.0[user][owner])
                });
                cycles.push(steps.collect());
                named.extend(files);
            }
        }
        cycles
    }

    /// A breadth-first search. The answer begins and ends with `start`.
    fn shortest_cycle<'a>(&'a self, start: &'a str) -> Option<Vec<&'a str>> {
        let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(route) = routes.pop_front() {
            for next in self.0[*route.last()?].keys() {
                let longer = [&route[..], &[next]].concat();
                if next == start {
                    return Some(longer);
                }
                routes.extend(seen.insert(next).then_some(longer));
            }
        }
        None
    }
}

enum Target<'a> {
    Module(ModuleId),
    /// The module that defines it, and its name there.
    Item(ModuleId, &'a str),
}

struct Resolver<'a> {
    modules: &'a [Module],
    /// The lookups under way. `use libc;` and two modules' globs would otherwise never end.
    in_progress: Vec<(ModuleId, &'a str, bool)>,
}

impl<'a> Resolver<'a> {
    /// `None` for a local variable, or a path into another crate. A module and a function may share
    /// a name, and `is_prefix` asks for the module.
    fn resolve(
        &mut self,
        from: ModuleId,
        path: &'a [String],
        is_prefix: bool,
    ) -> Option<Target<'a>> {
        let mut module = from;
        for (depth, name) in path.iter().enumerate() {
            let target = match name.as_str() {
                "crate" => Target::Module(0),
                "self" => Target::Module(module),
                "super" => Target::Module(self.modules[module].parent?),
                _ => match self.look_up(module, name, is_prefix || depth + 1 < path.len()) {
                    Some(target) => target?,
                    // The crate compiles, so a macro in that module must have defined the name.
                    None if depth > 0 => Target::Item(module, name),
                    None => return None,
                },
            };
            match target {
                Target::Module(inner) => module = inner,
                item => return Some(item),
            }
        }
        Some(Target::Module(module))
    }

    /// `None` if the module has no such name, and `Some(None)` if it has it from another crate.
    fn look_up(
        &mut self,
        id: ModuleId,
        name: &'a str,
        is_prefix: bool,
    ) -> Option<Option<Target<'a>>> {
        if self.in_progress.contains(&(id, name, is_prefix)) {
            return None;
        }
        let module = &self.modules[id];
        let child = module
            .children
            .get(name)
            .map(|&child| Target::Module(child));
        if is_prefix && child.is_some() {
            return Some(child);
        }
        let import = module.imports.iter().find(|(bound, _)| bound == name);
        if module.definitions.contains(name) && !(is_prefix && import.is_some()) {
            return Some(Some(Target::Item(id, name)));
        }
        self.in_progress.push((id, name, is_prefix));
        let found = match import {
            Some((_, path)) => Some(self.resolve(id, path, is_prefix)),
            None if child.is_some() => Some(child),
            None => module
                .globs
                .iter()
                .find_map(|glob| match self.resolve(id, glob, true)? {
                    Target::Module(other) => self.look_up(other, name, is_prefix),
                    Target::Item(..) => None,
                }),
        };
        self.in_progress.pop();
        found
    }
}
