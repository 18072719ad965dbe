//! Fuzz targets. The server has no library, so the modules that need no RocksDB and no sockets are
//! compiled here a second time.
//!
//! To add a target, give it a module in `targets`, a file in `fuzz_targets` and a `[[bin]]`.

// The server's own tests would run a second time.
#![cfg(not(test))]
#![allow(dead_code, unused_imports, reason = "the server's drivers are missing")]

#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/meter/mod.rs"]
mod meter;
#[path = "../../src/session/mod.rs"]
mod session;
#[path = "../../src/tree/mod.rs"]
mod tree;
#[path = "../../src/zab/mod.rs"]
mod zab;

mod auth;
mod interop;
mod rig;
mod samples;
mod store;
pub mod targets;

use std::path::PathBuf;
use std::{env, fs};

/// Makes a binary of a module in [`targets`].
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        use $crate::targets::$name::{run, seeds};

        libfuzzer_sys::fuzz_target!(init: $crate::sow(seeds(), run), |input: &[u8]| {
            run(input);
        });
    };
}

/// Checks that the seeds are valid, and adds them to the corpus that `FUZZ_CORPUS` names.
pub fn sow(seeds: Vec<Vec<u8>>, run: fn(&[u8]) -> Option<()>) {
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else {
        return;
    };
    for (number, seed) in seeds.iter().enumerate() {
        assert!(run(seed).is_some(), "seed {number} is refused");
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
