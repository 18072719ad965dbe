//! A timer that keeps microseconds. tokio's own rounds up to milliseconds, which an open loop
//! would count as the server's latency.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// All timers fire at multiples of this, so that they share their interrupts. The delay counts as
/// latency, but an interrupt for each request would cost more.
const TICK: Duration = Duration::from_micros(200);
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct PreciseTimer {
    timer: AsyncFd<OwnedFd>,
    set_for: Option<Instant>,
}

impl PreciseTimer {
    #[expect(
        deprecated,
        reason = "sound with an OwnedFd, and its successor is `unsafe`"
    )]
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        Ok(Self {
            timer: AsyncFd::with_interest(timer, Interest::READABLE)?,
            set_for: None,
        })
    }

    /// May return early, if the wait for another time was cancelled.
    pub async fn wait_until(&mut self, time: Instant) -> io::Result<()> {
        let ticks = (time - *ORIGIN).as_nanos().div_ceil(TICK.as_nanos());
        let time = *ORIGIN + Duration::from_nanos_u128(ticks * TICK.as_nanos());
        if self.set_for.replace(time) != Some(time) {
            // Zero would switch the timer off.
            let wait = (time - Instant::now()).max(Duration::from_nanos(1));
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: wait.try_into().map_err(io::Error::other)?,
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        }
        self.timer.readable().await?.clear_ready();
        self.set_for = None;
        Ok(())
    }
}
