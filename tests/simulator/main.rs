//! Whole ensembles on one thread, in virtual time. See `docs/simulator.md`.

mod checks;
mod clock;
mod coverage;
mod disk;
mod env;
mod failovers;
mod faults;
mod network;
mod params;
mod process;
mod recovery;
mod rng;
mod scenarios;
mod server;
mod sockets;
mod users;
mod volumes;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::Level;
use tracing::subscriber::DefaultGuard;

use clock::Fault;
use coverage::{ALL_MARKS, CoverageMark};
use params::Params;
use rng::Rng;
use world::World;

const TIME_OF_FAULTS: Duration = Duration::from_secs(20);
const MAX_FAILURES: usize = 10;

fn run(seed: u64) -> World {
    let mut rng = Rng::new(seed);
    let mut world = World::new(Params::random(&mut rng), rng);
    world.start(&Vec::from_iter(world.env.params.ids().map(|id| id.0)));
    for _ in 0..2 + world.env.rng.below(3) {
        let user = world.add_user(None);
        world.users[user].is_busy = true;
    }
    if world.env.params.has_single_faults {
        world.run_failovers(TIME_OF_FAULTS);
    } else {
        world.env.aimed_fault_odds = world.env.rng.pick(&[None, Some(30), Some(10), Some(5)]);
        let first = world.env.rng.millis(0..=2000);
        world.schedule_fault(first, Fault::Next);
        world.run_for(TIME_OF_FAULTS);
    }
    world.recover();
    world
}

fn run_batch(seeds: Range<u64>) {
    // A scenario covers this mark, which comes by chance in about one seed of 1,000.
    let too_rare = (seeds.end - seeds.start < 10_000).then_some(CoverageMark::RedialForSnap);
    let (seeds, results) = (Mutex::new(seeds), Mutex::new((Vec::new(), BTreeMap::new())));
    let next_seed = || {
        seeds
            .lock()
            .next()
            .filter(|_| results.lock().0.len() < MAX_FAILURES)
    };
    let work = || {
        while let Some(seed) = next_seed() {
            let seen = catch_unwind(|| run(seed).env.covered);
            let (failed, covered) = &mut *results.lock();
            if seen.is_err() {
                eprintln!(
                    "Seed {seed} failed. To replay it with a trace: make replay SEED={seed}\n"
                );
                failed.push(seed);
            }
            for mark in seen.into_iter().flatten() {
                *covered.entry(mark).or_insert(0) += 1;
            }
        }
    };
    let cores = thread::available_parallelism().unwrap().get();
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let (failed, covered) = results.into_inner();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("In how many runs each thing happened: {covered:#?}");
    let expected = ALL_MARKS.iter().filter(|it| Some(**it) != too_rare);
    let missed = Vec::from_iter(expected.filter(|it| !covered.contains_key(it)));
    assert!(missed.is_empty(), "no run came across {missed:?}");
}

/// Prints this thread's log until the guard is dropped.
fn trace(level: Level) -> DefaultGuard {
    let format = tracing_subscriber::fmt()
        .without_time()
        .with_target(false)
        .with_ansi(false);
    tracing::subscriber::set_default(format.with_max_level(level).with_test_writer().finish())
}

fn number_from(variable: &str) -> u64 {
    let number = std::env::var(variable).ok().and_then(|it| it.parse().ok());
    number.unwrap_or_else(|| panic!("{variable} must be a number"))
}

#[test]
fn a_slice_of_the_seeds_passes() {
    run_batch(0..60);
}

#[test]
fn a_seed_replays_byte_for_byte() {
    let outcome = |seed| {
        let env = run(seed).env;
        (env.clock.now, env.fingerprint.finalize())
    };
    for seed in 0..5 {
        assert_eq!(outcome(seed), outcome(seed), "seed {seed}");
    }
}

#[test]
#[ignore = "make simulate"]
fn many_seeds_pass() {
    let first = number_from("SEED");
    run_batch(first..first + number_from("SEEDS"));
}

#[test]
#[ignore = "make replay"]
fn replay() {
    let _trace = trace(Level::DEBUG);
    run(number_from("SEED"));
}
