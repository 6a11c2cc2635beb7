//! Imports point inward, as docs/architecture.md lists them.

use walkdir::WalkDir;

use crate::support::repo_path;

const MAY_IMPORT: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("expr", &["model"]),
    ("dialect", &["expr", "model"]),
    ("engine", &["model"]),
    ("fair", &[]),
    ("cluster", &["fair", "model"]),
    ("store", &["dialect", "expr", "model"]),
    ("webhook", &["engine", "store", "cluster", "fair", "model"]),
    ("controllers", &["engine", "store", "cluster", "fair", "expr", "model"]),
    ("runtime", &["webhook", "controllers", "engine", "store", "cluster", "model"]),
    ("fuzz", &["runtime", "webhook", "engine", "store", "expr", "model"]),
    ("cli", &["runtime", "controllers", "engine", "store", "cluster", "expr", "model"]),
];
const PURE: [&str; 5] = ["model", "expr", "dialect", "engine", "store"];

/// The name after each `prefix` in `text`.
fn names_after<'t>(text: &'t str, prefix: &'t str) -> impl Iterator<Item = &'t str> {
    let name = |rest: &'t str| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next();
    text.split(prefix).skip(1).filter_map(name)
}

#[test]
fn modules_import_only_what_lies_below_them() {
    let (source, mut faults, mut files) = (repo_path("src"), Vec::new(), 0);
    for entry in WalkDir::new(&source).min_depth(2).into_iter().map(Result::unwrap) {
        if entry.path().extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        files += 1;
        let path = entry.path().strip_prefix(&source).unwrap().to_str().unwrap();
        let (module, below) = path.split_once('/').unwrap();
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let allowed = MAY_IMPORT.iter().find(|(name, _)| *name == module).unwrap().1;
        let mut fault = |what: &str| faults.push(format!("{path} uses {what:?}"));

        names_after(&text, "crate::")
            .filter(|name| *name != module && !allowed.contains(name))
            .for_each(&mut fault);
        // A relative path could otherwise leave a module, or one dialect for another.
        let levels = entry.depth()
            - usize::from(path.ends_with("mod.rs"))
            - usize::from(module == "dialect");
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        if levels > 0 && code.contains(&"super::".repeat(levels)) {
            fault("a relative path out of its module");
        }
        if module == "dialect" {
            names_after(&text, "crate::dialect::")
                .filter(|name| !below.starts_with(name))
                .for_each(&mut fault);
        }
        if PURE.contains(&module) {
            ["axum::", "hyper::", "kube::", "tokio::"]
                .into_iter()
                .filter(|name| text.contains(name))
                .for_each(&mut fault);
        }
    }
    assert!(files > 50, "only {files} files were read");
    assert_eq!(faults, [""; 0]);
}
