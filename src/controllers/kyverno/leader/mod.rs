//! The sweeps and watches by which the leader finds work.

pub mod gap;
pub mod missed;
pub mod rights;
pub mod sweep;
pub mod watches;
