//! Runs the fixtures of Kubernetes' own admission: `<level>/<version>/<pass or fail>/<case>.yaml`.

use usher_core::budget::Budget;
use usher_core::json::{Arena, Json};
use usher_core::testing::{corpus, yaml};

use super::checks::CHECKS;
use super::tests::compile;

/// The fixtures are meant to pass through an API server, which makes a volume with no source an
/// `emptyDir`.
fn defaulted<'a>(arena: &'a Arena, pod: Json<'a>) -> Json<'a> {
    let volumes =
        pod.at_path(&["spec", "volumes"]).items().iter().map(|volume| match volume.members() {
            [("name", _)] => volume.with(arena, "emptyDir", Json::Object(&[])),
            _ => *volume,
        });
    pod.with_path(arena, &["spec", "volumes"], Json::Array(arena.alloc_slice_fill_iter(volumes)))
}

#[test]
fn pod_security() {
    let Some(root) = corpus::find("pod-security") else { return };
    let mut passed = 0;
    let mut failed = 0;
    let mut unexercised: Vec<_> = CHECKS.iter().collect();
    for entry in walkdir::WalkDir::new(&root).min_depth(4).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        let parts: Vec<_> =
            path.strip_prefix(&root).unwrap().iter().map(|it| it.to_str().unwrap()).collect();
        let (standard, _) = compile(&format!("{{level: {}, version: {}}}", parts[0], parts[1]));
        let arena = Arena::new();
        let pod = defaulted(&arena, yaml(&arena, &std::fs::read_to_string(&path).unwrap()));
        let violations = standard.evaluate("Pod", pod, &[], &Budget::offline()).unwrap().unwrap();
        unexercised.retain(|check| violations.iter().all(|it| !std::ptr::eq(it.check, *check)));
        if violations.is_empty() == (parts[2] == "pass") {
            passed += 1;
        } else {
            println!("FAILED {}: {}", path.display(), standard.message("", &violations));
            failed += 1;
        }
    }
    println!("conformance: pod-security {passed} passed, {failed} failed, 0 skipped");
    assert_eq!(failed, 0);
    assert!(unexercised.is_empty(), "no fixture fails {unexercised:?}");
}
