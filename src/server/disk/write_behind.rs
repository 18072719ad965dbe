//! The thread that stores the tree's flush batches.

use std::time::Instant;

use crossbeam_channel::Receiver;

use crate::meter::{Meter, Span};
use crate::replica::Input;
use crate::server::events::{Event, Events};
use crate::store::DiskWatchdog;
use crate::tree::FlushBatch;

pub fn run_write_behind(
    flushes: &Receiver<FlushBatch>,
    events: &Events,
    meter: &Meter,
    watchdog: &DiskWatchdog,
) -> anyhow::Result<()> {
    for batch in flushes {
        let (tree, began) = (batch.tree_number(), Instant::now());
        let stored = watchdog.run(|| batch.write())?;
        meter.time(Span::Store, began.elapsed());
        // The writer thread is gone only when the server is stopping.
        let _ = events.send(Event::Input(Input::Flushed(tree, stored)));
    }
    Ok(())
}
