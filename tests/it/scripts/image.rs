//! The archive that `make image` writes. `make e2e` runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{fails_with, script, succeeds};

/// Builds `image.tar` in `dir`, from a program that needs no library.
fn build(dir: &Path, image: &str) -> Command {
    fs::write(dir.join("program"), "program").unwrap();
    fs::write(dir.join("roots.pem"), "roots").unwrap();
    let mut command = script("image.sh");
    command.current_dir(dir).args(["program", image, "image.tar"]).env("CA_BUNDLE", "roots.pem");
    command
}

fn tar(dir: &Path, line: &str) -> String {
    succeeds(Command::new("tar").current_dir(dir).args(line.split(' ')))
}

fn read_json(dir: &Path, relative: &str) -> Value {
    serde_json::from_slice(&fs::read(dir.join(relative)).unwrap()).unwrap()
}

/// The path of the blob that `descriptor` names, after a check of its size and digest.
fn blob(dir: &Path, descriptor: &Value) -> String {
    let path = format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"));
    let bytes = fs::read(dir.join(&path)).unwrap();
    let hash: String =
        digest(&SHA256, &bytes).as_ref().iter().map(|it| format!("{it:02x}")).collect();
    assert_eq!(descriptor["digest"], format!("sha256:{hash}"));
    assert_eq!(descriptor["size"], bytes.len());
    path
}

#[test]
fn the_image_runs_the_binary_without_root() {
    let temporary = TempDir::new().unwrap();
    let dir = temporary.path();
    succeeds(&mut build(dir, "registry.invalid:5000/usher:1"));
    tar(dir, "-xf image.tar");
    let manifest = read_json(dir, &blob(dir, &read_json(dir, "index.json")["manifests"][0]));
    let config_path = blob(dir, &manifest["config"]);
    let layer_path = blob(dir, &manifest["layers"][0]);

    let config = read_json(dir, &config_path);
    assert_eq!(config["config"]["User"], "65532:65532");
    assert_eq!(config["config"]["Entrypoint"], json!(["/usher"]));
    assert_eq!(config["config"]["Env"], json!(["MIMALLOC_PURGE_DELAY=100"]));
    assert_eq!(config["rootfs"]["diff_ids"], json!([manifest["layers"][0]["digest"]]));
    let tags = ["registry.invalid:5000/usher:1"];
    let for_docker = json!([{"Config": config_path, "RepoTags": tags, "Layers": [layer_path]}]);
    assert_eq!(read_json(dir, "manifest.json"), for_docker);

    let listing = tar(dir, &format!("-tvf {layer_path}"));
    let entries = listing.lines().map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        format!("{} {} {}", words[0], words[1], words[5])
    });
    let expected = [
        "-rw-r--r-- 0/0 LICENSE",
        "drwxr-xr-x 0/0 etc/",
        "drwxr-xr-x 0/0 etc/ssl/",
        "drwxr-xr-x 0/0 etc/ssl/certs/",
        "-rw-r--r-- 0/0 etc/ssl/certs/ca-certificates.crt",
        "-rwxr-xr-x 0/0 usher",
    ];
    assert_eq!(entries.collect::<Vec<_>>(), expected);
}

#[test]
fn the_same_inputs_give_the_same_archive() {
    let [first, second] = [(); 2].map(|()| {
        let dir = TempDir::new().unwrap();
        succeeds(&mut build(dir.path(), "usher:dev"));
        fs::read(dir.path().join("image.tar")).unwrap()
    });
    assert!(first == second);
}

#[test]
fn containerd_gets_the_name_that_a_kubelet_asks_for() {
    for (image, expected) in [
        ("usher:dev", "docker.io/library/usher:dev"),
        ("acme/usher:1.0", "docker.io/acme/usher:1.0"),
        ("localhost/usher:1", "localhost/usher:1"),
        ("registry.invalid/acme/usher:1", "registry.invalid/acme/usher:1"),
    ] {
        let dir = TempDir::new().unwrap();
        succeeds(&mut build(dir.path(), image));
        tar(dir.path(), "-xf image.tar");
        let index = read_json(dir.path(), "index.json");
        assert_eq!(index["manifests"][0]["annotations"]["io.containerd.image.name"], expected);
    }
}

#[test]
fn a_name_that_is_no_tagged_repository_is_refused() {
    for image in ["usher", "localhost:5000/usher", "Acme/usher:1", "usher:\"1", ""] {
        let dir = TempDir::new().unwrap();
        fails_with(&mut build(dir.path(), image), "is not REPOSITORY:TAG");
    }
}
