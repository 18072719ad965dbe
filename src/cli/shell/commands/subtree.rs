//! Walks a subtree in the order of `ls -R`: a node's children, and then what is below each.

use jute::ErrorCode;

use crate::client::{Client, ClientError};
use crate::tree::path;

pub struct Walk<'a> {
    client: &'a Client,
    watch: bool,
    /// The paths to give next, the first last.
    found: Vec<String>,
    /// The paths whose children are still to be listed, the first last.
    unlisted: Vec<String>,
}

impl<'a> Walk<'a> {
    /// The root must exist and be readable. `watch` sets a watch on it, and on every list.
    pub async fn new(client: &'a Client, root: &str, watch: bool) -> Result<Self, ClientError> {
        client.get_data(root, watch).await?;
        Ok(Self {
            client,
            watch,
            found: vec![root.into()],
            unlisted: vec![root.into()],
        })
    }

    /// A node that is deleted meanwhile has no children.
    pub async fn next(&mut self) -> Result<Option<String>, ClientError> {
        while self.found.is_empty()
            && let Some(parent) = self.unlisted.pop()
        {
            let names = match self.client.children(&parent, self.watch).await {
                Err(error) if error.is(ErrorCode::NO_NODE) => continue,
                listing => listing?.0,
            };
            self.found = names
                .iter()
                .rev()
                .map(|it| path::child(&parent, it))
                .collect();
            self.unlisted.extend_from_slice(&self.found);
        }
        Ok(self.found.pop())
    }
}
