//! The dialects of this binary. A new one is a field of [`Dialects`] and a line of its registry.

use std::sync::{Arc, LazyLock};

use usher_core::dialect::Dialect;
use usher_dialects::{Aperture, Fleet, Hnc, Native};
use usher_engine::store::Registry;
use usher_gatekeeper::Gatekeeper;
use usher_kyverno::Kyverno;

/// The dialects without any setting. That is enough to recognize and compile a document, and not to
/// link it.
pub static UNCONFIGURED: LazyLock<Registry> = LazyLock::new(|| Dialects::default().registry());

/// Each dialect, with its settings.
#[derive(Clone, Default)]
pub struct Dialects {
    pub aperture: Aperture,
    pub fleet: Fleet,
    pub gatekeeper: Gatekeeper,
    pub hnc: Hnc,
    pub kyverno: Kyverno,
    pub native: Native,
    /// Those that the caller of [`crate::main`] has added.
    pub others: Vec<Arc<dyn Dialect>>,
}

impl Dialects {
    pub fn registry(&self) -> Registry {
        let built_in: [Arc<dyn Dialect>; _] = [
            Arc::new(self.aperture.clone()),
            Arc::new(self.fleet.clone()),
            Arc::new(self.gatekeeper.clone()),
            Arc::new(self.hnc.clone()),
            Arc::new(self.kyverno.clone()),
            Arc::new(self.native.clone()),
        ];
        Registry::new(built_in.into_iter().chain(self.others.iter().cloned()))
    }
}
