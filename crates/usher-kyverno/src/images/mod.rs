//! What policies ask of registries: `verifyImages`, `validate.manifests`, `imageRegistry`, and the
//! functions of CEL. The provider of [`usher_images::question`] does the work.

mod attestors;
mod evidence;
mod extract;
mod manifests;
mod marks;
mod metadata;
mod registry;
mod verify;

pub use extract::{FoundImage, find_valid, variable};
pub use registry::{Registry, Unmet, Verdict, by_digest, gather, with_second_look};
pub use verify::{DENIAL_CAUSE, ImageRule};
