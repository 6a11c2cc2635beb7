//! The images and charts that `scripts/e2e.sh` has built.

use std::path::{self, PathBuf};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The image that only waits, for workloads.
pub const PAUSE_IMAGE: &str = "e2e.invalid/pause:1";

/// The folder that holds them.
pub struct Artifacts(PathBuf);

/// One version of usher, as helm installs it.
pub struct Chart {
    /// The chart and its values, as arguments of `helm install` or `helm upgrade`.
    pub arguments: String,
    /// What its Pods must run.
    pub image: String,
}

impl Artifacts {
    pub fn in_folder(folder: &str) -> Self {
        Self(path::absolute(folder).unwrap())
    }

    pub fn image_archives(&self) -> Vec<PathBuf> {
        self.0.join("images").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// The packaged chart of this commit, which needs no value.
    pub fn package(&self) -> PathBuf {
        self.0.join(format!("usher-{VERSION}.tgz"))
    }

    pub fn current(&self) -> Chart {
        Chart {
            arguments: self.package().display().to_string(),
            image: format!("e2e.invalid/usher:{VERSION}"),
        }
    }

    /// The `install.yaml` that goes with [`Self::current`].
    pub fn manifests(&self) -> PathBuf {
        self.0.join("install.yaml")
    }

    /// The chart of the last release, with a build of that commit.
    pub fn released(&self) -> Chart {
        let values = "--set image.repository=e2e.invalid/usher,image.tag=released";
        Chart {
            arguments: format!("{}/released-chart {values}", self.0.display()),
            image: "e2e.invalid/usher:released".to_owned(),
        }
    }
}
