//! Stamps the build's time, and lets the binary find a shared RocksDB outside the system's path.

use std::env;

use jiff::Timestamp;

fn main() {
    stamp_build_time();
    find_shared_rocksdb();
}

fn stamp_build_time() {
    // These rebuild the binary anyway, so a fresh stamp costs no extra build.
    for input in ["src", "jute/src", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rerun-if-env-changed=SOURCE_DATE_EPOCH");
    let time = match env::var("SOURCE_DATE_EPOCH") {
        Ok(seconds) => seconds
            .parse()
            .ok()
            .and_then(|seconds| Timestamp::from_second(seconds).ok())
            .expect("SOURCE_DATE_EPOCH must be a number of seconds since 1970"),
        Err(_) => Timestamp::now(),
    };
    // The only form that the Go client parses.
    let stamp = time.strftime("%m/%d/%Y %H:%M");
    println!("cargo::rustc-env=IRONKEEPER_BUILD_TIME={stamp}");
}

fn find_shared_rocksdb() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo::rerun-if-env-changed=ROCKSDB_STATIC");
    if let (Ok(directory), Err(_)) = (env::var("ROCKSDB_LIB_DIR"), env::var("ROCKSDB_STATIC")) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
