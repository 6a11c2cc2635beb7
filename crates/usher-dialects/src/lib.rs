//! The smaller dialects: Kubernetes' own admission policies, Fleet, HNC and Aperture.
//! None imports another.

mod aperture;
mod fleet;
mod hnc;
mod native;

pub use aperture::Aperture;
pub use fleet::Fleet;
pub use hnc::{Hnc, HncSettings};
pub use native::Native;
