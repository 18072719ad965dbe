//! Lets the binary find a shared RocksDB outside the system's library path.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo::rerun-if-env-changed=ROCKSDB_STATIC");
    if let (Ok(directory), Err(_)) = (env::var("ROCKSDB_LIB_DIR"), env::var("ROCKSDB_STATIC")) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
