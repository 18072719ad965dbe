#![no_main]

ironkeeper_fuzz::target!(history);
