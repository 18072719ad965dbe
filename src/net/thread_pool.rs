//! Threads for work that must stay off the threads that serve connections.

use std::ops::Deref;

use tokio::runtime::Runtime;

/// A runtime that a task may drop.
pub struct ThreadPool(Option<Runtime>);

impl From<Runtime> for ThreadPool {
    fn from(runtime: Runtime) -> Self {
        Self(Some(runtime))
    }
}

impl Deref for ThreadPool {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.0.as_ref().expect("it is not dropped")
    }
}

impl Drop for ThreadPool {
    /// A task may not wait for threads.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
