#![no_main]

ironkeeper_fuzz::target!(java);
