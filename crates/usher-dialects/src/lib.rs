//! The smaller dialects: Kubernetes' own admission policies, Fleet, HNC and Aperture, and the kinds
//! that usher knows of and does not run. None imports another.

mod aperture;
mod fleet;
mod hnc;
mod native;
mod unsupported;

pub use aperture::Aperture;
pub use fleet::Fleet;
pub use hnc::{Hnc, HncSettings};
pub use native::Native;
pub use unsupported::Unsupported;
