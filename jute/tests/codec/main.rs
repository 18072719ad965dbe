//! Tests of the codec through its public interface.

mod arbitrary;
mod election;
mod frames;
mod limits;
mod packets;
mod properties;
mod snapshots;
mod vectors;
