//! Tests of the codec through its public interface.

mod arbitrary;
mod frames;
mod limits;
mod properties;
mod vectors;
