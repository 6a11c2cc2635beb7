//! What expressions can read, as their parsed trees tell. It may be more than they do, never less.

/// The variables that some expressions read, and whether they depend on anything else.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    /// Each is a variable and keys below it. All that stands there may be read. An empty one is
    /// every variable.
    pub paths: Vec<Vec<String>>,
    /// Whether a function reads the clock or draws a random value.
    pub uses_clock_or_random: bool,
}

impl Reads {
    /// Whether the value at `path`, or a part of it, may be read.
    pub fn includes(&self, path: &[&str]) -> bool {
        self.paths.iter().any(|read| read.iter().zip(path).all(|(key, wanted)| key == wanted))
    }

    /// Adds what `other` reads.
    pub fn add(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.uses_clock_or_random |= other.uses_clock_or_random;
    }
}

impl FromIterator<Self> for Reads {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.add(part));
        all
    }
}
