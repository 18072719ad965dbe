//! The series for each namespace and its quotas. Anyone may read the metrics, so they name only
//! what a client without any identity could list. That is checked each time that they are read.

use std::collections::BTreeMap;

use jute::Permissions;
use tracing::error;

use super::table::{Metric, Value};
use crate::meter::{MAX_NAME_BYTES, MAX_NAMESPACES, NamespaceUsage, Totals};
use crate::server::status::Status;
use crate::session::ClientService;
use crate::tree::{Credentials, Node, QuotaNode, StorageError, path};

/// The key of all namespaces without a series. No node can have this name.
const OTHERS: &str = "/other";
/// How many nodes in the namespaces' folders of `/zookeeper/quota` are looked at, and how deep.
const MAX_QUOTA_NODES: usize = 1000;
const MAX_QUOTA_PATH_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub enum Since {
    Start,
    Reset,
}

/// The sums over a namespace's quotas, for nodes and for bytes.
#[derive(Default)]
struct Quotas {
    limits: Option<[i64; 2]>,
    usage: Option<[i64; 2]>,
}

/// Reads the tree as a client without any identity.
struct Anonymous<'a>(&'a ClientService);

/// Blocks, since it may read the disk.
pub fn by_namespace(status: &Status, since: Since) -> Vec<Metric> {
    let Some(service) = &status.service else {
        return Vec::new();
    };
    let anonymous = Anonymous(service);
    let is_listed = |name: &str| or_nothing(anonymous.may_list(&format!("/{name}")));
    let usage = service.meter.namespaces.review(is_listed);
    let quotas = or_nothing(anonymous.quotas());

    let used = |value: fn(&NamespaceUsage) -> Option<Value>| {
        let each = usage.iter().filter_map(|(name, periods)| {
            let usage = match since {
                Since::Start => &periods.since_start,
                Since::Reset => &periods.since_reset,
            };
            Some((name.as_deref().unwrap_or(OTHERS).into(), value(usage)?))
        });
        Value::ByKey(each.collect())
    };
    let quota = |figure: fn(&Quotas) -> Option<i64>| {
        let signed = |(name, it): (&String, _)| Some((name.clone(), Value::Signed(figure(it)?)));
        Value::ByKey(quotas.iter().filter_map(signed).collect())
    };
    #[rustfmt::skip]
    let all = vec![
        ("read_per_namespace", "Bytes of a read.", used(|it| sums(it.reads))),
        ("write_per_namespace", "Bytes of a write.", used(|it| sums(it.writes))),
        ("quota_exceeded_error_per_namespace", "Writes that a hard limit refused.",
            used(|it| (it.quota_errors > 0).then_some(Value::Counter(it.quota_errors)))),
        ("quota_count_limit_per_namespace", "Nodes that quotas allow.", quota(|it| Some(it.limits?[0]))),
        ("quota_bytes_limit_per_namespace", "Bytes that quotas allow.", quota(|it| Some(it.limits?[1]))),
        ("quota_count_usage_per_namespace", "Nodes under quotas.", quota(|it| Some(it.usage?[0]))),
        ("quota_bytes_usage_per_namespace", "Bytes under quotas.", quota(|it| Some(it.usage?[1]))),
    ];
    all
}

fn sums(totals: Totals) -> Option<Value> {
    (totals.count > 0).then_some(Value::Sums(totals))
}

fn or_nothing<T: Default>(result: Result<T, StorageError>) -> T {
    let result = result.inspect_err(|cause| error!("the metrics cannot read the tree: {cause}"));
    result.unwrap_or_default()
}

impl Quotas {
    /// Java adds in the -1 that stands for no limit. Here the sum is -1 only if all parts are.
    fn add(&mut self, node: QuotaNode) {
        let (sums, more) = match node {
            QuotaNode::Limits(more) => (&mut self.limits, more),
            QuotaNode::Usage(more) => (&mut self.usage, more),
        };
        for (sum, more) in sums.get_or_insert([-1; 2]).iter_mut().zip(more) {
            if more >= 0 {
                *sum = (*sum).max(0).saturating_add(more);
            }
        }
    }
}

impl Anonymous<'_> {
    /// `None` if the node is missing, or the client may not read it.
    fn node(&self, path: &str) -> Result<Option<Node>, StorageError> {
        let (ClientService { tree, rules, .. }, nobody) = (self.0, Credentials::default());
        let node = tree.query_and_cache(|view| Ok(view.node(path)?.cloned()))?;
        let may_read = |it: &Node| nobody.check_acl(rules, it.acl(), Permissions::READ).is_ok();
        Ok(node.filter(|it| nobody.could_be_client(rules) && may_read(it)))
    }

    fn may_list(&self, path: &str) -> Result<bool, StorageError> {
        for each in path::lineage(path) {
            if self.node(each)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A node's quota figures, and the names of its first `most` children. A name that is too long
    /// for any use here is cut, to a length that is still too long.
    fn read(
        &self,
        path: &str,
        most: usize,
    ) -> Result<(Option<QuotaNode>, Vec<String>), StorageError> {
        let cut = |name: &str| name[..name.ceil_char_boundary(MAX_QUOTA_PATH_BYTES)].into();
        let (figures, children) = self.0.tree.query_and_cache(|view| {
            let Some(node) = view.node(path)? else {
                return Ok(Default::default());
            };
            let children = view.children(path, node)?.into_owned();
            Ok((QuotaNode::read(view, path, node)?, children))
        })?;
        Ok((figures, children.iter().take(most).map(cut).collect()))
    }

    /// A namespace whose quotas are past the bound is left out, since a part of its sums would mislead.
    fn quotas(&self) -> Result<BTreeMap<String, Quotas>, StorageError> {
        let (mut all, mut budget) = (BTreeMap::new(), MAX_QUOTA_NODES);
        if !self.may_list(path::QUOTAS)? {
            return Ok(all);
        }
        for name in self.read(path::QUOTAS, MAX_QUOTA_NODES)?.1 {
            if all.len() < MAX_NAMESPACES
                && name.len() <= MAX_NAME_BYTES
                && self.may_list(&format!("/{name}"))?
                && let Some(quotas) = self.quotas_of(&name, &mut budget)?
            {
                all.insert(name, quotas);
            }
        }
        Ok(all)
    }

    fn quotas_of(&self, name: &str, budget: &mut usize) -> Result<Option<Quotas>, StorageError> {
        let (mut quotas, mut paths) = (Quotas::default(), vec![format!("{}/{name}", path::QUOTAS)]);
        while let Some(path) = paths.pop() {
            let Some(node) = self.node(&path)? else {
                continue;
            };
            let children = node.stat().num_children as usize;
            if children > *budget || path.len() > MAX_QUOTA_PATH_BYTES {
                return Ok(None);
            }
            *budget -= children;
            let (figures, names) = self.read(&path, children)?;
            figures.into_iter().for_each(|it| quotas.add(it));
            paths.extend(names.iter().map(|name| format!("{path}/{name}")));
        }
        Ok(Some(quotas))
    }
}
