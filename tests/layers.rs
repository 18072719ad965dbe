//! Keeps the dependencies in `src/` pointing one way, and I/O out of the logic. Unit tests are exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Expr, ItemMod, ItemUse, Token, UseTree, Visibility};

/// A folder may use only the folders of later rows.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["bench", "admin"],
    &["client", "server"],
    &["replica"],
    &["interop", "auth"],
    &["zab", "session", "store"],
    &["tree", "meter", "net"],
    &["config"],
];
const WITHOUT_IO: &[&str] = &["replica", "zab", "session", "tree"];
/// The beginnings of paths that do I/O.
const IO: &str = "std::fs std::os std::net::Tcp std::net::Udp std::net::ToSocketAddrs tokio \
    socket2 rustix rocksdb crate::store crate::net crate::interop";
const NOT_IO: &[&str] = &["tokio::sync", "tokio_util::codec"];

type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    children: Vec<String>,
    imports: BTreeMap<String, Segments>,
    /// Every path that the file names, except in a `mod.rs`'s re-exports.
    paths: BTreeSet<Segments>,
}

impl Module {
    fn import(&mut self, mut path: Segments, tree: &UseTree, is_used: bool) {
        let name = match tree {
            UseTree::Group(group) => {
                let import = |tree| self.import(path.clone(), tree, is_used);
                return group.items.iter().for_each(import);
            }
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, is_used);
            }
            UseTree::Name(leaf) => {
                path.extend((leaf.ident != "self").then(|| leaf.ident.to_string()));
                path.last().cloned()
            }
            UseTree::Rename(leaf) => {
                path.push(leaf.ident.to_string());
                Some(leaf.rename.to_string())
            }
            UseTree::Glob(_) => None,
        };
        self.paths.extend(is_used.then(|| path.clone()));
        self.imports.extend(name.map(|name| (name, path)));
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        let mut lists = item.attrs.iter().flat_map(|it| it.meta.require_list());
        if !lists.any(|list| list.tokens.to_string() == "test") {
            self.children
                .extend(item.semi.as_ref().map(|_| item.ident.to_string()));
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_used = matches!(item.vis, Visibility::Inherited) || !self.file.ends_with("mod.rs");
        self.import(Vec::new(), &item.tree, is_used);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        self.paths.insert(segments.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        (arguments.iter().flatten()).for_each(|argument| self.visit_expr(argument));
        self.visit_path(&call.path);
    }

    /// `pub(super)` uses nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

/// The library's modules, by their paths from `crate`.
#[derive(Default)]
struct Library(BTreeMap<Segments, Module>);

impl Library {
    fn load(&mut self, name: Segments) {
        let stem = name.join("/").replacen("crate", "src", 1);
        let files = [".rs", "/mod.rs", "/lib.rs"].map(|end| format!("{stem}{end}"));
        let file = files.into_iter().find(|it| Path::new(it).exists());
        let mut module = Module {
            file: file.expect("a module has a file"),
            ..Module::default()
        };
        module.visit_file(&syn::parse_file(&fs::read_to_string(&module.file).unwrap()).unwrap());
        for child in &module.children {
            self.load(name.iter().chain([child]).cloned().collect());
        }
        self.0.insert(name, module);
    }

    /// Follows imports and re-exports to the module that defines `path`, or to another crate's item.
    fn resolve(&self, from: &[String], path: &[String]) -> Segments {
        let mut at = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            let (module, rest) = (&self.0[&at], &path[index + 1..]);
            let is_child = module.children.contains(name);
            // A function may have the name of its module or crate, and a variable that of a module.
            let import = (module.imports.get(name))
                .filter(|import| rest.is_empty() || !is_child && import[0] != *name);
            match (name.as_str(), import) {
                ("crate", _) => at.truncate(1),
                ("super", _) => at.truncate(at.len() - 1),
                ("self", _) => {}
                (_, Some(import)) => return self.resolve(&at, &[import, rest].concat()),
                _ if is_child && path.len() > 1 => at.push(name.clone()),
                _ if index == 0 && path.len() > 1 => return path.to_vec(),
                _ => break,
            }
        }
        at
    }
}

#[test]
fn dependencies_point_one_way_and_the_logic_does_no_io() {
    let mut library = Library::default();
    library.load(vec!["crate".into()]);
    let layer = |folder: &str| {
        let layer = LAYERS.iter().position(|layer| layer.contains(&folder));
        layer.unwrap_or_else(|| panic!("src/{folder} is in none of the LAYERS"))
    };
    let (mut faults, mut uses) = (BTreeSet::new(), DiGraphMap::<_, _>::new());
    for (name, Module { file, paths, .. }) in library.0.iter().skip(1) {
        let folder = name[1].as_str();
        for path in paths {
            let target = library.resolve(name, path);
            let full = target.join("::");
            let is_io = IO.split(' ').any(|it| full.starts_with(it))
                && !NOT_IO.iter().any(|it| full.starts_with(it));
            if is_io && WITHOUT_IO.contains(&folder) {
                faults.insert(format!("{file} names I/O: {full}"));
            }
            if let Some(Module { file: used, .. }) =
                library.0.get(&target).filter(|_| target != *name)
            {
                uses.add_edge(file, used, path);
                if (target.get(1))
                    .is_some_and(|other| other != folder && layer(other) <= layer(folder))
                {
                    faults.insert(format!("{file} uses {used}, which is in no lower layer"));
                }
            }
        }
    }
    for circle in tarjan_scc(&uses).iter().filter(|files| files.len() > 1) {
        let edges = uses
            .all_edges()
            .filter(|(from, to, _)| circle.contains(from) && circle.contains(to))
            .map(|(from, to, path)| format!("\n    {from} -> {to} ({})", path.join("::")));
        faults.insert(format!("an import circle:{}", String::from_iter(edges)));
    }
    assert!(faults.is_empty(), "\n{}", Vec::from_iter(faults).join("\n"));
}
