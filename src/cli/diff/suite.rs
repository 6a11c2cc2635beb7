//! Saves witnesses as suites of `usher test`, which expect the results of the new policies.

use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};
use usher_core::json::Json;
use usher_core::request::Operation;

use super::report::Difference;

fn write(folder: &Path, name: &str, documents: &[Value]) -> anyhow::Result<Value> {
    let text = documents
        .iter()
        .map(|it| Ok(format!("---\n{}", serde_saphyr::to_string(it)?)))
        .collect::<anyhow::Result<String>>()?;
    let path = folder.join(name);
    std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(&path, text))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(name.into())
}

/// Gives how many it has saved. A suite has no place for an old object, and needs a rule that matches.
pub fn save(
    folder: &Path,
    policies: &[Json<'_>],
    differences: &[Difference],
) -> anyhow::Result<usize> {
    anyhow::ensure!(
        folder.read_dir().map_or(true, |mut it| it.next().is_none()),
        "--save: {} is not empty",
        folder.display()
    );
    let fit = differences.iter().filter(|it| {
        [Operation::Create, Operation::Delete].contains(&it.witness.operation)
            && !it.comparison.new.outcomes.is_empty()
    });
    let fit = Vec::from_iter(fit);
    if !fit.is_empty() {
        write(folder, "policies.yaml", &Vec::from_iter(policies.iter().map(|it| json!(it))))?;
    }
    for (position, Difference { comparison, witness }) in fit.iter().enumerate() {
        let name = format!("case-{}", position + 1);
        let folder = &folder.join(&name);
        // A suite shows an object as it is written, so it is saved with the defaults of an API server.
        let object = comparison.sent.as_ref().unwrap_or(&witness.object);
        let results = comparison.new.outcomes.iter().map(|[policy, rule, result]| {
            json!({"policy": policy, "rule": rule, "kind": object.get("kind"), "resources": [object.pointer("/metadata/name")], "result": result})
        });
        let resources = write(
            folder,
            "resource.yaml",
            &[std::slice::from_ref(object), &witness.context].concat(),
        )?;
        let values = json!({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Values", "globalValues": {"request.operation": witness.operation.as_str()}});
        let user = json!({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "UserInfo", "userInfo": witness.user_info.as_ref().unwrap_or(&json!({}))});
        let suite = json!({
            "apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": name},
            "policies": ["../policies.yaml"], "resources": [resources], "results": Vec::from_iter(results),
            "variables": write(folder, "values.yaml", &[values])?, "userinfo": write(folder, "user.yaml", &[user])?,
        });
        write(folder, "kyverno-test.yaml", &[suite])?;
    }
    Ok(fit.len())
}
