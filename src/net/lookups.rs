//! Runs lookups that may hang, and remembers the answers that an ensemble depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// Long enough for the system's resolver to give up on two name servers and ask a third.
const TIME_LIMIT: Duration = Duration::from_secs(12);
/// The limit where an earlier answer can stand in. An election waits this long, once for each name.
const TIME_LIMIT_WITH_FALLBACK: Duration = Duration::from_millis(200);
/// Bounds the lookups of keys that are not kept, which whoever connects can choose.
const MAX_RUNNING: usize = 512;

type LookupResult<V> = Option<Result<V, String>>;

pub struct Lookups<K, V> {
    look_up: fn(&K) -> io::Result<V>,
    state: Mutex<LookupState<K, V>>,
}

struct LookupState<K, V> {
    /// Each kept key, with its last answer.
    kept: BTreeMap<K, Option<V>>,
    /// One lookup for each key, however many wait for it, and when it began.
    running: BTreeMap<K, (Instant, watch::Receiver<LookupResult<V>>)>,
}

impl<K, V> Lookups<K, V>
where
    K: Ord + Clone + Send + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new(look_up: fn(&K) -> io::Result<V>) -> Arc<Self> {
        let (kept, running) = Default::default();
        let state = Mutex::new(LookupState { kept, running });
        Arc::new(Self { look_up, state })
    }

    /// Looks these keys up now, keeps their answers, and forgets all others.
    pub fn keep(self: &Arc<Self>, keys: BTreeSet<K>) {
        let state = &mut *self.state.lock();
        state.kept.retain(|key, _| keys.contains(key));
        for key in keys {
            state.kept.entry(key.clone()).or_default();
            // Whoever needs the answer learns of a failure.
            let _ = self.start(state, &key);
        }
    }

    /// Waits a moment for the lookups that run.
    pub async fn kept_answers(&self) -> Vec<V> {
        let running = Vec::from_iter(self.state.lock().running.values().cloned());
        for (began, mut outcome) in running {
            let limit = began + TIME_LIMIT_WITH_FALLBACK;
            let _ = timeout_at(limit, outcome.wait_for(Option::is_some)).await;
        }
        self.state.lock().kept.values().flatten().cloned().collect()
    }

    /// A fresh answer, or the kept one if the lookup fails or is slow.
    pub async fn get(self: &Arc<Self>, key: &K) -> io::Result<V> {
        let (started, earlier) = {
            let state = &mut *self.state.lock();
            (
                self.start(state, key),
                state.kept.get(key).cloned().flatten(),
            )
        };
        let limit = match earlier {
            Some(_) => TIME_LIMIT_WITH_FALLBACK,
            None => TIME_LIMIT,
        };
        let fresh = async {
            let (began, mut outcome) = started?;
            match timeout_at(began + limit, outcome.wait_for(Option::is_some)).await {
                Ok(Ok(done)) => done
                    .clone()
                    .expect("it has ended")
                    .map_err(io::Error::other),
                _ => Err(io::Error::other("DNS does not answer")),
            }
        };
        fresh.await.or_else(|cause| earlier.ok_or(cause))
    }

    /// The system's resolver cannot be cancelled. On a thread of its own, a lookup that hangs holds
    /// up neither a pool nor the server's exit.
    fn start(
        self: &Arc<Self>,
        state: &mut LookupState<K, V>,
        key: &K,
    ) -> io::Result<(Instant, watch::Receiver<LookupResult<V>>)> {
        if let Some(running) = state.running.get(key) {
            return Ok(running.clone());
        }
        if state.running.len() >= MAX_RUNNING && !state.kept.contains_key(key) {
            return Err(io::Error::other("too many lookups wait for DNS"));
        }
        let (sender, receiver) = watch::channel(None);
        let (lookups, wanted) = (self.clone(), key.clone());
        thread::Builder::new().name("dns".into()).spawn(move || {
            let outcome = (lookups.look_up)(&wanted);
            let state = &mut *lookups.state.lock();
            state.running.remove(&wanted);
            if let (Some(kept), Ok(answer)) = (state.kept.get_mut(&wanted), &outcome) {
                *kept = Some(answer.clone());
            }
            sender.send_replace(Some(outcome.map_err(|cause| cause.to_string())));
        })?;
        let running = (Instant::now(), receiver);
        state.running.insert(key.clone(), running.clone());
        Ok(running)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn only_a_kept_key_falls_back_on_its_last_answer() {
        static CALLS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
        let lookups = Lookups::new(|key: &usize| match CALLS[*key].fetch_add(1, SeqCst) {
            0 => Ok("first"),
            _ => Err(io::Error::other("down")),
        });
        lookups.state.lock().kept.insert(0, None);
        for _ in 0..2 {
            assert_eq!(lookups.get(&0).await.unwrap(), "first");
        }
        assert_eq!(lookups.get(&1).await.unwrap(), "first");
        assert_eq!(lookups.get(&1).await.unwrap_err().to_string(), "down");
        lookups.keep(BTreeSet::new());
        assert!(lookups.get(&0).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn lookups_that_hang_are_shared_bounded_and_given_up() {
        static ANSWER: OnceLock<u8> = OnceLock::new();
        let lookups = Lookups::new(|_: &usize| Ok(*ANSWER.wait()));
        lookups.keep((0..MAX_RUNNING).collect());
        let began = Instant::now();
        for _ in 0..2 {
            let cause = lookups.get(&0).await.unwrap_err();
            assert_eq!(cause.to_string(), "DNS does not answer");
        }
        let refusal = lookups.get(&MAX_RUNNING).await.unwrap_err();
        assert_eq!(refusal.to_string(), "too many lookups wait for DNS");
        assert_eq!(began.elapsed(), TIME_LIMIT);
        ANSWER.set(0).unwrap();
    }
}
