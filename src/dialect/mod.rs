//! The policy languages. Each is a folder and one line of [`ALL`], and none imports another.

mod aperture;
mod fleet;
mod hnc;
mod kyverno;
mod native;
mod unsupported;

use crate::model::dialect::Dialect;

pub static ALL: &[&dyn Dialect] = &[
    &aperture::Aperture,
    &fleet::Fleet,
    &hnc::Hnc,
    &kyverno::Kyverno,
    &native::Native,
    &unsupported::Unsupported,
];
