//! The standard lock recipe: join the queue with an ephemeral sequential node, list the queue,
//! and watch the node ahead. Each holder lets go at once. The queue is under the first node.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jute::{CreateMode, Decode, Encode, ErrorCode, EventType, OpCode, Stat, Text};
use parking_lot::Mutex;

use super::check::BadReply;
use super::fleet::{Fleet, Script};
use super::meter::Meter;
use super::multi::{self, Operations};
use super::nodes::{self, Nodes};
use super::options::Options;
use super::progress::Progress;
use super::session::Session;

const NAME: &str = "lock-";
const HISTORY_PER_MULTI: u32 = 100;

/// A place in the queue: the number that the server appends to a node's name.
type Place = u32;

pub async fn run(fleet: &mut Fleet, options: &Options) -> Result<Meter> {
    let queue = Queue::new(Nodes::from(options).path(0));
    make_history(fleet, &queue, options.history).await?;
    let turns = Arc::new(Mutex::new(Turns {
        last: None,
        meter: Meter::start(options),
    }));
    let contender = || Contender {
        queue: queue.clone(),
        turns: Arc::clone(&turns),
    };
    fleet.run(&Meter::phase(options), contender).await?;
    Ok(turns.lock().meter.clone())
}

#[derive(Clone)]
struct Queue {
    parent: String,
    prefix: String,
}

impl Queue {
    fn new(parent: &str) -> Self {
        Self {
            parent: parent.to_owned(),
            prefix: format!("{parent}/{NAME}"),
        }
    }

    fn join(&self) -> impl Encode {
        nodes::create_as(CreateMode::EPHEMERAL_SEQUENTIAL, &self.prefix, &[])
    }

    fn path(&self, place: Place) -> String {
        format!("{}{place:010}", self.prefix)
    }
}

fn place_in(name: &[u8], prefix: &str) -> Result<Place, BadReply> {
    let digits = name.strip_prefix(prefix.as_bytes());
    digits
        .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok())
        .ok_or_else(|| BadReply::WrongPath(String::from_utf8_lossy(name).into_owned()))
}

/// Finds the place just ahead of `own` in a list of children, which must hold `own` too.
fn place_ahead(own: Place, children: &[u8]) -> Result<Option<Place>> {
    let (count, mut rest) = i32::split(children)?;
    let (mut ahead, mut is_listed) = (None, false);
    for _ in 0..count {
        let name;
        (name, rest) = <&[u8]>::split(rest)?;
        let place = place_in(name, NAME)?;
        is_listed |= place == own;
        ahead = ahead.max((place < own).then_some(place));
    }
    ensure!(is_listed, "the lock's children lack the session's own node");
    Ok(ahead)
}

/// What the contenders know together.
struct Turns {
    last: Option<(Place, Instant)>,
    meter: Meter,
}

impl Turns {
    fn take(&mut self, place: Place, now: Instant) -> Result<()> {
        if let Some((before, released)) = self.last.replace((place, now)) {
            ensure!(
                before < place,
                "place {before} got the lock before place {place}"
            );
            self.meter.record_by_end(released..now, 1);
        }
        Ok(())
    }
}

struct Contender {
    queue: Queue,
    turns: Arc<Mutex<Turns>>,
}

impl Contender {
    async fn acquire(&self, session: &mut Session) -> Result<Place> {
        let Queue { parent, prefix } = &self.queue;
        let created = session.require(OpCode::CREATE, self.queue.join()).await?;
        let own = place_in(Decode::decode(created)?, prefix).context("bad reply")?;
        let mut gone = None;
        loop {
            let children = session
                .require(OpCode::GET_CHILDREN, nodes::read(parent))
                .await?;
            let Some(ahead) = place_ahead(own, children).context("bad reply")? else {
                return Ok(own);
            };
            let path = self.queue.path(ahead);
            ensure!(
                gone.replace(ahead) != Some(ahead),
                "{path:?} is listed after its deletion"
            );
            match session.call(OpCode::GET_DATA, nodes::watch(&path)).await? {
                Ok(_) => session.expect_event(EventType::DELETED, &path).await?,
                Err(ErrorCode::NO_NODE) => {}
                Err(error) => return Err(BadReply::Refused(error)).context("bad reply"),
            }
        }
    }
}

impl Script for Contender {
    async fn play(&mut self, session: &mut Session, progress: &Progress) -> Result<()> {
        while !self.turns.lock().meter.is_over(Instant::now()) && !progress.is_interrupted() {
            let place = self.acquire(session).await?;
            self.turns.lock().take(place, Instant::now())?;
            let path = self.queue.path(place);
            session
                .require(OpCode::DELETE, nodes::delete(&path))
                .await?;
            progress.add_replies(1);
        }
        Ok(())
    }
}

/// Passes nodes through the queue until it has seen `wanted`, counting those of earlier runs.
async fn make_history(fleet: &mut Fleet, queue: &Queue, wanted: u32) -> Result<()> {
    let exists = fleet
        .any_session()
        .require(OpCode::EXISTS, nodes::read(&queue.parent));
    // A child counts once as it comes, and once as it goes.
    let seen = Stat::decode(exists.await?)?.cversion.unsigned_abs() / 2;
    if seen < wanted {
        let missing = Arc::new(AtomicU32::new(wanted - seen));
        let history = || History {
            queue: queue.clone(),
            missing: Arc::clone(&missing),
        };
        let phase = format!("Creating and deleting {} lock nodes", wanted - seen);
        fleet.run(&phase, history).await?;
    }
    Ok(())
}

struct History {
    queue: Queue,
    missing: Arc<AtomicU32>,
}

impl Script for History {
    async fn play(&mut self, session: &mut Session, progress: &Progress) -> Result<()> {
        let take = |missing: u32| (missing > 0).then(|| missing.saturating_sub(HISTORY_PER_MULTI));
        while !progress.is_interrupted()
            && let Ok(missing) = self.missing.fetch_update(Relaxed, Relaxed, take)
        {
            let count = missing.min(HISTORY_PER_MULTI) as usize;
            let (mut creations, mut deletions) = <(Operations, Operations)>::default();
            for _ in 0..count {
                creations.push(OpCode::CREATE, self.queue.join());
            }
            let created = session.require(OpCode::MULTI, creations).await?;
            multi::check_results(created, OpCode::CREATE, count, |_, path: Text| {
                place_in(path.as_bytes(), &self.queue.prefix)?;
                deletions.push(OpCode::DELETE, nodes::delete(&path));
                Ok(())
            })
            .context("bad reply")?;
            let deleted = session.require(OpCode::MULTI, deletions).await?;
            multi::check_results(deleted, OpCode::DELETE, count, |_, ()| Ok(()))
                .context("bad reply")?;
            progress.add_replies(count);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn finds_the_place_ahead_in_any_order() {
        let children = ["lock-0000000009", "lock-0000000004", "lock-0000000002"][..].to_bytes();
        assert_eq!(place_ahead(9, &children).unwrap(), Some(4));
        assert_eq!(place_ahead(2, &children).unwrap(), None);
        assert!(place_ahead(5, &children).is_err());
        assert!(place_ahead(2, &["lock-0000000002", "other"][..].to_bytes()).is_err());
    }

    #[test]
    fn rejects_a_turn_out_of_order() {
        let mut turns = Turns {
            last: None,
            meter: Meter::new(Duration::ZERO, Duration::ZERO),
        };
        let verdicts = [1, 3, 2].map(|place| turns.take(place, Instant::now()).is_ok());
        assert_eq!(verdicts, [true, true, false]);
    }
}
