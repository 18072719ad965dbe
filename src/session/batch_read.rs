//! Reads of many nodes in one state of the tree: a `multiRead`, and ClickHouse Keeper's listings.
//!
//! They first find their nodes, and fail as soon as the reply is known to be too long. Only then is
//! any data loaded or copied.

use std::borrow::Cow;
use std::collections::VecDeque;

use jute::{ErrorCode, ListFilter, ListRecursiveRequest, Permissions, Read, Stat, Trailing};

use super::reply_parts::ReplyParts;
use crate::config::RequestRules;
use crate::tree::{Credentials, Data, NameList, Node, Unloaded, View, path};

/// This many reads wait for memory together.
pub const WARM_UP: usize = 64;
/// The listings of one request look at so many nodes, with so many bytes of paths. The tree's lock
/// is held meanwhile.
const MAX_LISTED_NODES: usize = 100_000;
const MAX_LISTED_PATH_BYTES: usize = 64 << 20;
/// A recursive listing may need a load, and so another run, for each level.
const MAX_LISTED_DEPTH: usize = 256;
/// The most that a result or a listed node takes in a reply, apart from its data or name.
const RESULT_BYTES: usize = 89;

/// The request asks for more than a limit allows.
pub struct TooLong;

pub enum Found<'a> {
    Stat(Stat),
    Data(&'a str, &'a Node),
    Names(Cow<'a, NameList>, Option<Stat>),
    Children(Stat, Vec<Child<'a>>, Option<Details>),
    Paths(Vec<String>),
    Refused(ErrorCode),
    /// The view has noted what is missing.
    Unloaded,
}

pub struct Child<'a> {
    path: String,
    node: &'a Node,
}

/// What a listing gives of each child beside its name.
#[derive(Clone, Copy)]
pub struct Details {
    stats: bool,
    data: bool,
}

/// The nodes that listings have looked at.
#[derive(Default)]
struct Tally {
    nodes: usize,
    path_bytes: usize,
}

impl Tally {
    fn add(&mut self, path: &str) -> Result<(), TooLong> {
        self.nodes += 1;
        self.path_bytes += path.len();
        let fits = self.nodes <= MAX_LISTED_NODES && self.path_bytes <= MAX_LISTED_PATH_BYTES;
        fits.then_some(()).ok_or(TooLong)
    }
}

pub struct BatchRead<'a> {
    view: &'a View<'a>,
    rules: &'a RequestRules,
    credentials: &'a Credentials,
    /// As in Java: data, and names with their lengths, but no headers.
    content_bytes: usize,
    results: usize,
    listed: Tally,
    /// Past an unloaded node, a recursive listing looks at nodes that its answer may not have. They
    /// count apart, so that a cold cache gets no request refused.
    speculative: Tally,
}

impl<'a> BatchRead<'a> {
    pub fn new(view: &'a View<'a>, rules: &'a RequestRules, credentials: &'a Credentials) -> Self {
        Self {
            view,
            rules,
            credentials,
            content_bytes: 0,
            results: 0,
            listed: Tally::default(),
            speculative: Tally::default(),
        }
    }

    /// The most that all results so far take in a reply.
    pub fn reply_bytes(&self) -> usize {
        self.content_bytes + (self.results + self.listed.nodes) * RESULT_BYTES
    }

    /// How many nodes have been looked at.
    pub fn nodes(&self) -> usize {
        self.results + self.listed.nodes + self.speculative.nodes
    }

    /// The reads are such as a `multiRead` may hold.
    pub fn find_all(&mut self, reads: &'a [Read]) -> Result<Vec<Found<'a>>, TooLong> {
        let mut results = Vec::with_capacity(reads.len());
        for some in reads.chunks(WARM_UP) {
            (self.view).warm_up(some.iter().filter_map(|it| Some(&**it.target()?.0)));
            for read in some {
                results.push(self.find(read)?);
            }
        }
        Ok(results)
    }

    fn find(&mut self, read: &'a Read) -> Result<Found<'a>, TooLong> {
        let (path, _) = read.target().expect("the parser allows no other read");
        self.results += 1;
        let node = match self.view.node(path) {
            Err(Unloaded) => return Ok(Found::Unloaded),
            Ok(None) if matches!(read, Read::Exists(_)) && path.contains('\0') => {
                return Ok(Found::Refused(ErrorCode::BAD_ARGUMENTS));
            }
            Ok(None) => return Ok(Found::Refused(ErrorCode::NO_NODE)),
            Ok(Some(node)) if !self.may_read(node) => {
                return Ok(Found::Refused(ErrorCode::NO_AUTH));
            }
            Ok(Some(node)) => node,
        };
        match read {
            Read::Exists(_) => Ok(Found::Stat(node.stat())),
            Read::GetData(_) => {
                self.add_content(node.stat().data_length as usize)?;
                Ok(Found::Data(path, node))
            }
            Read::GetChildren(_) => self.names(path, node, None),
            Read::FilteredList(it) if it.filter != ListFilter::All => {
                self.children(path, node, it.filter, None)
            }
            Read::ListWithData(it) => {
                let (stats, data) = (it.with_stats, it.with_data);
                self.children(path, node, it.list.filter, Some(Details { stats, data }))
            }
            Read::ListRecursive(request) => self.descendants(request, node),
            _ => self.names(path, node, Some(node.stat())),
        }
    }

    fn names(&mut self, path: &str, node: &Node, stat: Option<Stat>) -> Result<Found<'a>, TooLong> {
        let Ok(names) = self.view.children(path, node) else {
            self.add_content(least_list_bytes(node))?;
            return Ok(Found::Unloaded);
        };
        self.add_content(names.encoded_bytes())?;
        Ok(Found::Names(names, stat))
    }

    fn children(
        &mut self,
        path: &str,
        parent: &Node,
        filter: ListFilter,
        details: Option<Details>,
    ) -> Result<Found<'a>, TooLong> {
        let (stat, with_data) = (parent.stat(), details.is_some_and(|it| it.data));
        if self.listed.nodes + stat.num_children as usize > MAX_LISTED_NODES {
            return Err(TooLong);
        }
        let Ok(names) = self.view.children(path, parent) else {
            self.listed.nodes += stat.num_children as usize;
            return Ok(Found::Unloaded);
        };
        // Whether a child passes a filter tells of its stat.
        let needs_read =
            filter != ListFilter::All || with_data || details.is_some_and(|it| it.stats);
        let mut children = Vec::new();
        for name in names.iter() {
            let path = path::child(path, name);
            self.listed.add(&path)?;
            let Ok(Some(node)) = self.view.node(&path) else {
                continue;
            };
            let child = Child { path, node };
            if needs_read && !self.may_read(child.node) {
                return Ok(Found::Refused(ErrorCode::NO_AUTH));
            }
            let is_ephemeral = child.node.session().is_some();
            if filter == ListFilter::All || is_ephemeral == (filter == ListFilter::Ephemeral) {
                let data_bytes = usize::from(with_data) * child.node.stat().data_length as usize;
                self.add_content(size_of::<i32>() + name.len() + data_bytes)?;
                children.push(child);
            }
        }
        Ok(Found::Children(stat, children, details))
    }

    /// Goes breadth first, and leaves out each subtree whose root may not be read.
    fn descendants(
        &mut self,
        request: &ListRecursiveRequest,
        root: &'a Node,
    ) -> Result<Found<'a>, TooLong> {
        let (limit, mut paths) = (request.limit as usize, Vec::new());
        let mut parents = VecDeque::from([(request.path.to_string(), root, 0)]);
        let (mut seen, mut unloaded) = (0, 0);
        while let Some((path, parent, depth)) = parents.pop_front() {
            // What is loaded may be hidden. So at least as much is asked for as has been seen.
            let has_enough = |found: usize, seen: usize, unloaded: usize| {
                found >= limit || (found + unloaded >= limit && unloaded >= seen)
            };
            if has_enough(paths.len(), seen, unloaded) {
                break;
            } else if depth == MAX_LISTED_DEPTH && unloaded > 0 {
                return Ok(Found::Unloaded);
            } else if depth == MAX_LISTED_DEPTH {
                return Err(TooLong);
            }
            let Ok(names) = self.view.children(&path, parent) else {
                unloaded += parent.stat().num_children as usize;
                continue;
            };
            for name in names.iter() {
                if has_enough(paths.len(), seen, unloaded) {
                    break;
                }
                let path = path::child(&path, name);
                let node = self.view.node(&path).ok().flatten();
                unloaded += usize::from(node.is_none());
                if unloaded == 0 {
                    self.listed.add(&path)?;
                } else if self.speculative.add(&path).is_err() {
                    return Ok(Found::Unloaded);
                }
                let Some(node) = node else { continue };
                seen += 1;
                if self.may_read(node) {
                    if unloaded == 0 {
                        self.add_content(size_of::<i32>() + path.len())?;
                    }
                    if node.stat().num_children > 0 {
                        parents.push_back((path.clone(), node, depth + 1));
                    }
                    paths.push(path);
                }
            }
        }
        Ok(Found::Paths(paths))
    }

    fn may_read(&self, node: &Node) -> bool {
        let check = (self.credentials).check_acl(self.rules, node.acl(), Permissions::READ);
        check.is_ok()
    }

    fn add_content(&mut self, bytes: usize) -> Result<(), TooLong> {
        self.content_bytes += bytes;
        let fits = self.content_bytes <= self.rules.multi_read_max_bytes;
        fits.then_some(()).ok_or(TooLong)
    }
}

impl Found<'_> {
    /// Adds the result's body, and gives the length of its data and names. The view notes data that
    /// is not in memory, and the body is then worthless.
    pub fn put(&self, view: &View, body: &mut ReplyParts) -> usize {
        let put_data = |body: &mut ReplyParts, path: &str, node: &Node| {
            body.put_data(view.shared_data(path, node).unwrap_or(Data::Short(None)));
            node.stat().data_length as usize
        };
        match self {
            Self::Stat(stat) => {
                body.put(stat);
                0
            }
            Self::Data(path, node) => {
                let bytes = put_data(body, path, node);
                body.put(node.stat());
                bytes
            }
            Self::Names(names, stat) => {
                body.put_names(names);
                body.put(Trailing(*stat));
                names.name_bytes()
            }
            Self::Children(stat, children, details) => {
                let names = children.iter().filter_map(|it| path::split(&it.path));
                let names = Vec::from_iter(names.map(|(_, name)| name));
                let mut bytes = names.iter().map(|it| it.len()).sum();
                body.put((names, stat));
                if let Some(details) = details {
                    let asked = |is_asked| if is_asked { &children[..] } else { &[] };
                    body.put(asked(details.stats).len() as i32);
                    (asked(details.stats).iter()).for_each(|it| body.put(it.node.stat()));
                    body.put(asked(details.data).len() as i32);
                    for child in asked(details.data) {
                        bytes += put_data(body, &child.path, child.node);
                    }
                }
                bytes
            }
            Self::Paths(paths) => {
                body.put(Vec::from_iter(paths.iter().map(String::as_str)));
                paths.iter().map(String::len).sum()
            }
            Self::Refused(_) | Self::Unloaded => 0,
        }
    }
}

/// Each name has a length in front.
pub fn least_list_bytes(parent: &Node) -> usize {
    parent.stat().num_children as usize * size_of::<i32>()
}
