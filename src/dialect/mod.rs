//! The policy languages. Each is a folder and one line of [`ALL`], and none imports another.

mod aperture;
mod fleet;
mod kyverno;
mod native;
mod unsupported;

use crate::model::dialect::Dialect;

pub static ALL: &[&dyn Dialect] = &[
    &aperture::Aperture,
    &fleet::Fleet,
    &kyverno::Kyverno,
    &native::Native,
    &unsupported::Unsupported,
];
