//! The `images` variable: the image of each container of a Pod or a Pod controller, taken apart.

use usher_core::json::Json;
use usher_core::program::Context;
use usher_expr::image::Image;
use usher_expr::pod_controller::pod_path;

use crate::config::Config;
use crate::fault::Result;

/// By list of containers and then by name. Absent where there is no image.
pub fn images<'a>(cx: &Context<'a>, config: &Config, object: Json<'a>) -> Result<Option<Json<'a>>> {
    let Some(path) = pod_path(cx.request.kind.name) else { return Ok(None) };
    let prefix: String = path.iter().flat_map(|key| ["/", key]).collect();
    let mut lists = Vec::new();
    for list in ["containers", "ephemeralContainers", "initContainers"] {
        let mut by_name = Vec::new();
        for (index, container) in
            object.at_path(path).at("spec").at(list).items().iter().enumerate()
        {
            let name = container.at("name").as_str().ok_or_else(|| "invalid key".to_owned())?;
            let reference = container.at("image").text();
            if reference.trim().is_empty() {
                continue;
            }
            cx.budget.charge(200 + 8 * reference.len())?;
            let image = Image::parse(reference, &config.default_registry, config.registry_mutation)
                .map_err(|cause| format!("invalid image '{reference}' ({cause})"))?;
            let pointer = [&prefix, "/spec/", list, "/", &index.to_string(), "/image"].concat();
            let fields = [
                ("digest", &image.digest),
                ("jsonPointer", &pointer),
                ("name", &image.name),
                ("path", &image.path),
                ("reference", &image.reference),
                ("referenceWithTag", &image.reference_with_tag),
                ("registry", &image.registry),
                ("tag", &image.tag),
            ];
            let present = fields.into_iter().filter(|(_, value)| !value.is_empty());
            let mut members = bumpalo::collections::Vec::with_capacity_in(fields.len(), cx.arena);
            members
                .extend(present.map(|(key, text)| (key, Json::String(cx.arena.alloc_str(text)))));
            // A mutation may have taken the reference from a Secret.
            if cx.redactor.is_secret(Json::String(reference)) {
                let parts = members.iter().filter(|(key, _)| *key != "jsonPointer");
                parts.for_each(|(_, part)| cx.redactor.add_value(*part));
            }
            by_name.push((name, Json::Object(members.into_bump_slice())));
        }
        if !by_name.is_empty() {
            lists.push((list, Json::object(cx.arena, &by_name)));
        }
    }
    Ok((!lists.is_empty()).then(|| Json::object(cx.arena, &lists)))
}
