//! Fuzz targets. To add one, give it a module in `targets`, a file in `fuzz_targets` and a `[[bin]]`.

mod fixtures;
mod samples;
pub mod targets;

use std::path::PathBuf;
use std::{env, fs};

/// Makes a binary of a module in [`targets`].
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        use $crate::targets::$name::{run, seeds};

        libfuzzer_sys::fuzz_target!(init: $crate::write_seeds(seeds(), run), |input: &[u8]| {
            run(input);
        });
    };
}

/// Checks that the seeds are valid, and adds them to the corpus that `FUZZ_CORPUS` names.
pub fn write_seeds(seeds: Vec<Vec<u8>>, run: fn(&[u8]) -> Option<()>) {
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else {
        return;
    };
    for (number, seed) in seeds.iter().enumerate() {
        assert!(run(seed).is_some(), "seed {number} is refused");
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
