//! Prints watch events as they come: as zkCli does, or as the lines of `watch`.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;

use jute::Zxid;
use parking_lot::Mutex;
use serde_json::json;

use super::output::try_print;
use super::print_queue;
use crate::cli::output::printable_lines;
use crate::client::{EventKind, KeeperState, WatchedEvent};
use crate::tree::path;

pub struct EventPrinter {
    pub is_json: bool,
    pub state: Mutex<PrinterState>,
}

#[derive(Default)]
pub struct PrinterState {
    /// `printwatches off`.
    pub is_muted: bool,
    pub stream: Option<EventStream>,
    /// While the user types, text goes to the editor, which puts it above the prompt.
    pub prompt: Option<mpsc::Sender<String>>,
}

/// A `watch` that runs.
pub struct EventStream {
    pub root: String,
    /// How many more events are wanted.
    pub remaining: u64,
    /// Takes the error if an event cannot be printed. It is dropped once no more are wanted.
    pub running: Option<tokio::sync::mpsc::Sender<io::Error>>,
}

impl EventPrinter {
    pub fn print(&self, event: &WatchedEvent) {
        let state = &mut *self.state.lock();
        if let Some(stream) = &mut state.stream
            && self.print_in_stream(stream, event)
        {
            return;
        }
        let text = match self.is_json {
            true => as_json(event),
            false => format!(
                "\nWATCHER::\n\nWatchedEvent state:{:?} type:{:?} path:{} zxid: {}",
                event.state,
                event.kind,
                event.path.as_deref().unwrap_or("null"),
                event.zxid.0
            ),
        };
        match &state.prompt {
            _ if state.is_muted => {}
            Some(prompt) => drop(prompt.send(printable_lines(&text) + "\n")),
            None => print_later(io::stdout(), text),
        }
    }

    /// Says whether the event belongs to the stream.
    fn print_in_stream(&self, stream: &mut EventStream, event: &WatchedEvent) -> bool {
        let Some(path) = &event.path else {
            if self.is_json {
                print_later(io::stdout(), as_json(event));
            } else if event.state == KeeperState::Disconnected {
                let warning = "Disconnected: changes are missed until a server is back";
                print_later(io::stderr(), warning.into());
            } else {
                print_later(io::stderr(), format!("{:?}", event.state));
            }
            return true;
        };
        let is_within = path::is_within(path, &stream.root);
        if !is_within || event.kind == EventKind::NodeChildrenChanged {
            return false;
        }
        if let Some(running) = stream.running.clone()
            && event.kind != EventKind::PersistentWatchRemoved
        {
            let line = match (self.is_json, zxid_of(event)) {
                (true, _) => as_json(event),
                (false, zxid) => {
                    format!("{:?} {} {path}", event.kind, zxid.as_deref().unwrap_or("-"))
                }
            };
            stream.remaining -= 1;
            let fail = move |cause| drop(running.try_send(cause));
            let print = {
                let fail = fail.clone();
                move |text: &str| try_print(io::stdout(), text).unwrap_or_else(fail)
            };
            let queued = print_queue::push(line + "\n", print).map_err(fail);
            if queued.is_err() || stream.remaining == 0 {
                stream.running = None;
            }
        }
        true
    }
}

fn print_later(stream: impl Write + IsTerminal + Send + 'static, line: String) {
    let _ = print_queue::push(line + "\n", |text| drop(try_print(stream, text)));
}

/// A server before 3.9 gives events no zxid.
fn zxid_of(event: &WatchedEvent) -> Option<String> {
    (event.zxid != Zxid::NONE).then(|| event.zxid.to_string())
}

fn as_json(event: &WatchedEvent) -> String {
    let (kind, state) = (format!("{:?}", event.kind), format!("{:?}", event.state));
    json!({"event": kind, "state": state, "path": event.path, "zxid": zxid_of(event)}).to_string()
}
