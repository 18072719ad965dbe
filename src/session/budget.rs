//! Bounds on what the buffers of all connections hold together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// This much of a buffer is not counted. Ordinary traffic thus never waits, and shares no counter.
pub const FREE_BYTES: usize = 64 << 10;
/// How far events and the replies to writes, which cannot wait, may take a budget past its limit.
const OVERDRAFT_BYTES: usize = 64 << 20;

/// The most that a buffer may hold once the budget is used up: twice a default node's limit.
const MAX_MODEST_BYTES: usize = 2 << 20;

pub struct Budget {
    limit: AtomicUsize,
    charged: AtomicUsize,
    holders: AtomicUsize,
}

/// One buffer's part of a budget.
pub struct BudgetShare {
    budget: Arc<Budget>,
    charged: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: limit.into(),
            charged: 0.into(),
            holders: 0.into(),
        })
    }

    pub fn share(self: &Arc<Self>) -> BudgetShare {
        BudgetShare {
            budget: self.clone(),
            charged: 0,
        }
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    fn is_used_up(&self) -> bool {
        self.charged.load(Relaxed) >= self.limit()
    }
}

impl BudgetShare {
    /// Notes what the buffer holds now.
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        let (before, after) = (self.charged, bytes.saturating_sub(FREE_BYTES));
        if before == after {
            return;
        }
        self.charged = after;
        let Budget {
            charged, holders, ..
        } = &*self.budget;
        charged.fetch_add(after.wrapping_sub(before), Relaxed);
        if before == 0 {
            holders.fetch_add(1, Relaxed);
        } else if after == 0 {
            holders.fetch_sub(1, Relaxed);
        }
    }

    pub fn is_charged(&self) -> bool {
        self.charged > 0
    }

    /// Whether what is charged is enough for so many bytes.
    pub fn covers(&self, bytes: usize) -> bool {
        bytes <= self.charged + FREE_BYTES
    }

    /// While any of the budget is left the answer is yes, so that no message is too long for it.
    /// After that, a few large holders still cannot keep a connection from its equal part.
    #[inline]
    pub fn may_hold(&self, bytes: usize) -> bool {
        let budget = &*self.budget;
        let is_modest = || {
            bytes <= budget.limit() / (budget.holders.load(Relaxed) + 1)
                && budget.charged.load(Relaxed) < 2 * budget.limit() + OVERDRAFT_BYTES
                && bytes <= MAX_MODEST_BYTES
        };
        bytes <= FREE_BYTES || !budget.is_used_up() || is_modest()
    }

    /// Whether others may be waiting for what this buffer holds.
    pub fn blocks_others(&self) -> bool {
        self.is_charged() && self.budget.is_used_up()
    }

    /// Whether even the overdraft is gone, and this buffer holds at least an equal part.
    #[inline]
    pub fn is_excessive(&self) -> bool {
        let (budget, most) = (&*self.budget, self.budget.limit() + OVERDRAFT_BYTES);
        self.is_charged()
            && budget.charged.load(Relaxed) >= most
            && self.charged >= most / budget.holders.load(Relaxed)
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_messages_wait_and_only_large_holders_are_blamed() {
        let budget = Budget::new(4 << 20);
        let [mut idle, mut modest, mut greedy] = [(); 3].map(|()| budget.share());
        idle.set(FREE_BYTES);
        modest.set(3 << 20);
        assert!(idle.may_hold(usize::MAX) && !modest.blocks_others());

        greedy.set(4 << 20);
        assert!(idle.may_hold(1 << 20) && !idle.may_hold(2 << 20));
        assert!(!idle.blocks_others() && modest.blocks_others() && !greedy.is_excessive());

        greedy.set(OVERDRAFT_BYTES + (4 << 20));
        assert!(greedy.is_excessive() && !modest.is_excessive());
        drop(greedy);
        assert!(idle.may_hold(usize::MAX));
    }
}
