//! Parses a crate into its modules, each with the names that it binds and the paths that it uses.

use proc_macro2::{TokenStream, TokenTree};
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, Item, ItemMod, Lit, Meta, UseTree};

/// `["crate", "load", "dump"]`
pub type ItemPath = Vec<String>;
/// An index into the list that [`parse_crate`] gives. The crate's root is 0.
pub type ModuleId = usize;

#[derive(Default)]
pub struct Module {
    /// An inline module has its parent's file.
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub children: HashMap<String, ModuleId>,
    pub definitions: HashSet<String>,
    /// What each `use` binds, including those inside functions.
    pub imports: Vec<(String, ItemPath)>,
    /// The `a::b` of each `use a::b::*`.
    pub globs: Vec<ItemPath>,
    pub used_paths: Vec<ItemPath>,
}

/// Leaves out all that is under `#[cfg(test)]`.
pub fn parse_crate(folder: &Path) -> Vec<Module> {
    let mut parser = Parser {
        modules: vec![Module::default()],
        current: 0,
        folder: folder.to_owned(),
    };
    parser.parse_first_of([folder.join("lib.rs"), folder.join("main.rs")]);
    parser.modules
}

struct Parser {
    modules: Vec<Module>,
    current: ModuleId,
    /// Where the files of the current module's children are.
    folder: PathBuf,
}

impl Parser {
    fn module(&mut self) -> &mut Module {
        &mut self.modules[self.current]
    }

    fn path_of(&self, id: ModuleId) -> ItemPath {
        let Some(parent) = self.modules[id].parent else {
            return vec!["crate".to_owned()];
        };
        let mut siblings = self.modules[parent].children.iter();
        let (name, _) = siblings.find(|(_, child)| **child == id).unwrap();
        [self.path_of(parent), vec![name.clone()]].concat()
    }

    fn parse_first_of(&mut self, candidates: [PathBuf; 2]) {
        let Some(file) = candidates.iter().find(|file| file.exists()) else {
            panic!("neither of {candidates:?} exists");
        };
        let syntax = syn::parse_file(&fs::read_to_string(file).unwrap());
        self.module().file = file.clone();
        self.visit_file(&syntax.unwrap_or_else(|error| panic!("{file:?}: {error}")));
    }

    fn add_use(&mut self, mut path: ItemPath, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.module().globs.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        let bound = alias.or(path.last().cloned()).unwrap();
        self.module().used_paths.push(path.clone());
        self.module().imports.push((bound, path));
    }
}

impl Visit<'_> for Parser {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(it) => (&it.attrs, Some(&it.ident)),
            Item::Enum(it) => (&it.attrs, Some(&it.ident)),
            Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
            Item::Macro(it) => (&it.attrs, it.ident.as_ref()),
            Item::Static(it) => (&it.attrs, Some(&it.ident)),
            Item::Struct(it) => (&it.attrs, Some(&it.ident)),
            Item::Trait(it) => (&it.attrs, Some(&it.ident)),
            Item::Type(it) => (&it.attrs, Some(&it.ident)),
            Item::Union(it) => (&it.attrs, Some(&it.ident)),
            Item::Impl(it) => (&it.attrs, None),
            Item::Mod(it) => (&it.attrs, None),
            Item::Use(it) => (&it.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !attributes.iter().any(is_cfg_test) {
            self.module()
                .definitions
                .extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        let (name, parent, child) = (item.ident.to_string(), self.current, self.modules.len());
        self.module().children.insert(name.clone(), child);
        let file = self.module().file.clone();
        let chosen_file = item.attrs.iter().find_map(path_attribute);
        let chosen_file = chosen_file.map(|path| file.with_file_name(path));
        self.modules.push(Module {
            file,
            parent: Some(parent),
            ..Module::default()
        });
        let folder = match &chosen_file {
            Some(file) => file.parent().unwrap().to_owned(),
            None => self.folder.join(name),
        };
        let outer_folder = std::mem::replace(&mut self.folder, folder.clone());
        self.current = child;
        match &item.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None => {
                let file = chosen_file.unwrap_or(folder.with_extension("rs"));
                self.parse_first_of([file, folder.join("mod.rs")]);
            }
        }
        (self.current, self.folder) = (parent, outer_folder);
    }

    /// An exported macro is named from the crate's root, as if that imported it.
    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        let is_exported = item
            .attrs
            .iter()
            .any(|it| it.path().is_ident("macro_export"));
        if let Some(name) = item.ident.as_ref().filter(|_| is_exported) {
            let path = [self.path_of(self.current), vec![name.to_string()]].concat();
            self.modules[0].imports.push((name.to_string(), path));
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|it| it.ident.to_string());
        self.module().used_paths.push(names.collect());
        visit::visit_path(self, path);
    }

    /// The arguments of macros and attributes are only tokens, so any `a::b` there is taken for a path.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut paths, mut colons) = (Vec::<ItemPath>::new(), 0);
        for token in tokens.clone() {
            match (&token, paths.last_mut()) {
                (TokenTree::Ident(name), Some(path)) if colons == 2 => path.push(name.to_string()),
                (TokenTree::Ident(name), _) => paths.push(vec![name.to_string()]),
                (TokenTree::Group(group), _) => self.visit_token_stream(&group.stream()),
                _ => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(it) if it.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        paths.retain(|path| path.len() > 1);
        self.module().used_paths.extend(paths);
    }
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

/// The file that `#[path = "..."]` names.
fn path_attribute(attribute: &Attribute) -> Option<String> {
    match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("path") => match &pair.value {
            Expr::Lit(ExprLit {
                lit: Lit::Str(text),
                ..
            }) => Some(text.value()),
            _ => None,
        },
        _ => None,
    }
}
