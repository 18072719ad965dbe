//! Lets a standalone server's writer thread sync a lone write, while nobody waits for that.
//!
//! Waking the log's thread, and being woken by it, takes as long as a quick sync. So the writer
//! thread syncs the write itself, but only once it has nothing else to do. Whatever comes meanwhile
//! wakes a standby thread, which takes the writer's turns until they fall idle again. Under a
//! steady load that can be long after the sync has ended.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;

/// Work that blocks, and that the turns leave behind as they fall idle.
pub trait IdleWork {
    fn is_waiting(&self) -> bool;

    fn run(&self) -> anyhow::Result<()>;
}

struct Signals {
    state: Mutex<State>,
    writer: ThreadId,
    to_writer: Condvar,
    to_standby: Condvar,
}

#[derive(Default)]
struct State {
    writer_is_woken: bool,
    standby_is_woken: bool,
    writer_is_blocked: bool,
    has_ended: bool,
}

impl Wake for Signals {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        let needs_standby = state.writer_is_blocked && thread::current().id() != self.writer;
        let (is_woken, sleeper) = match needs_standby {
            true => (&mut state.standby_is_woken, &self.to_standby),
            false => (&mut state.writer_is_woken, &self.to_writer),
        };
        *is_woken = true;
        drop(state);
        sleeper.notify_one();
    }
}

impl Signals {
    fn while_blocked<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        state.writer_is_blocked = true;
        if state.writer_is_woken {
            state.standby_is_woken = true;
            self.to_standby.notify_one();
        }
        drop(state);
        let result = work();
        self.state.lock().writer_is_blocked = false;
        result
    }

    fn take_writers_wake(&self) -> bool {
        std::mem::take(&mut self.state.lock().writer_is_woken)
    }

    fn await_writers_wake(&self) {
        (self.to_writer).wait_while(&mut self.state.lock(), |it| !it.writer_is_woken);
    }

    /// Says whether there is one.
    fn await_standbys_turn(&self) -> bool {
        let mut state = self.state.lock();
        (self.to_standby).wait_while(&mut state, |it| !it.standby_is_woken && !it.has_ended);
        state.standby_is_woken = false;
        !state.has_ended
    }
}

/// Runs `turns` on this thread, and on the standby while this thread does `idle_work`. Their
/// timers belong to `runtime`.
pub fn block_on(
    turns: impl Future<Output = anyhow::Result<()>> + Send,
    idle_work: &impl IdleWork,
    runtime: &Handle,
) -> anyhow::Result<()> {
    let signals = Arc::new(Signals {
        state: Mutex::default(),
        writer: thread::current().id(),
        to_writer: Condvar::new(),
        to_standby: Condvar::new(),
    });
    let (turns, waker) = (pin!(turns), Waker::from(signals.clone()));
    let shared = Mutex::new((turns, Poll::Pending));
    let poll = || {
        let (turns, outcome) = &mut *shared.lock();
        if outcome.is_pending() {
            *outcome = turns.as_mut().poll(&mut Context::from_waker(&waker));
        }
        outcome.is_ready()
    };
    thread::scope(|scope| {
        let standby = thread::Builder::new().name("standby".into());
        standby.spawn_scoped(scope, || {
            let _runtime = runtime.enter();
            while signals.await_standbys_turn() {
                poll();
                // The turns may have ended, or have left idle work.
                signals.state.lock().writer_is_woken = true;
                signals.to_writer.notify_one();
            }
        })?;
        let (_runtime, _ending) = (runtime.enter(), Ending(&signals));
        waker.wake_by_ref();
        loop {
            if idle_work.is_waiting() {
                signals.while_blocked(|| idle_work.run())?;
            } else if !signals.take_writers_wake() {
                signals.await_writers_wake();
            } else if poll() {
                return anyhow::Ok(());
            }
        }
    })?;
    match shared.into_inner().1 {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("the turns have ended"),
    }
}

/// Ends the standby, however the writer thread ends.
struct Ending<'a>(&'a Signals);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.state.lock().has_ended = true;
        self.0.to_standby.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::time::Duration;

    use tokio::sync::mpsc;

    use super::*;

    /// Blocks until the turns have answered a message that another thread sends meanwhile.
    struct SlowSync {
        is_waiting: AtomicBool,
        messages: mpsc::UnboundedSender<()>,
        answers: crossbeam_channel::Receiver<ThreadId>,
    }

    impl IdleWork for SlowSync {
        fn is_waiting(&self) -> bool {
            self.is_waiting.load(SeqCst)
        }

        fn run(&self) -> anyhow::Result<()> {
            self.is_waiting.store(false, SeqCst);
            thread::scope(|scope| _ = scope.spawn(|| self.messages.send(())));
            let answerer = self.answers.recv_timeout(Duration::from_secs(60))?;
            assert_ne!(answerer, thread::current().id());
            Ok(self.messages.send(())?)
        }
    }

    #[test]
    fn turns_go_on_while_the_writer_thread_is_blocked() {
        let (messages, mut inbox) = mpsc::unbounded_channel();
        let (answer, answers) = crossbeam_channel::unbounded();
        let sync = SlowSync {
            is_waiting: false.into(),
            messages,
            answers,
        };
        let turns = async {
            for _ in 0..1000 {
                sync.is_waiting.store(true, SeqCst);
                inbox.recv().await;
                answer.send(thread::current().id())?;
                inbox.recv().await;
            }
            Ok(())
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        block_on(turns, &sync, runtime.unwrap().handle()).unwrap();
    }
}
