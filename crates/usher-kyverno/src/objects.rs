//! The other objects that a rule names by `apiVersion` and `kind`: sources to clone, and targets.

use usher_core::json::Json;
use usher_core::kinds::split_api_version;
use usher_core::lookup::{Call, Destination, LookupQuery};
use usher_core::manifest::Document;
use usher_core::spec::{Diagnostics, Field, breakage};
use usher_expr::api_path;
use usher_expr::selector::Selector;
use usher_expr::wildcard::{has_wildcard, matches};

use super::fault::{Explain, Result};
use super::variables::Scope;

/// A kind with what discovery says of it.
pub struct Kind<'a> {
    pub api_version: &'a str,
    pub name: &'a str,
    pub resource: &'a str,
    /// Absent for one that is not served.
    pub namespaced: Option<bool>,
}

/// Objects of one kind. An empty namespace or name is any, and either may hold wildcards.
#[derive(Default)]
pub struct Query<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub selector: Json<'a>,
}

/// The one name that a field gives. It is empty for a pattern, and for a variable, which is absent.
pub fn literal_name(text: Option<&str>) -> String {
    text.filter(|text| !has_wildcard(text)).unwrap_or_default().to_owned()
}

impl<'a> Kind<'a> {
    /// Without an `api_version`, as Kyverno 1.1 wrote it, the first kind of that name is meant.
    pub fn find(scope: &Scope<'_, 'a>, api_version: &'a str, name: &'a str) -> Result<Self> {
        let api_version = if api_version == "*" { "" } else { api_version };
        let (cx, (group, version)) = (scope.cx(), split_api_version(api_version));
        let ask = |lookup_query| -> Result<Json<'a>> {
            cx.lookup
                .get(&lookup_query)?
                .map_err(str::to_owned)
                .during(format_args!("failed to find the kind {name}"))
        };
        let served = ask(LookupQuery::Served { group, resource: name })?;
        let is_it = served.at("kind").text() == name
            && (api_version.is_empty() || served.at("group").text() == group);
        let namespaced = is_it.then(|| served.at("namespaced") == Json::Bool(true));
        if !api_version.is_empty() {
            let resource =
                ask(LookupQuery::ResourceOf { group, version, kind: name })?.at("name").text();
            return Ok(Self { api_version, name, resource, namespaced });
        }
        let api_version = match (is_it, served.at("group").text(), served.at("version").text()) {
            (false, ..) => {
                return Err(format!("no kind {name} is served; give its apiVersion").into());
            }
            (true, "", version) => version,
            (true, group, version) => cx.format(format_args!("{group}/{version}"))?,
        };
        Ok(Self { api_version, name, resource: served.at("resource").text(), namespaced })
    }

    /// The kind that a resource holds.
    pub fn of_resource(
        scope: &Scope<'_, 'a>,
        [group, version, resource]: [&str; 3],
    ) -> Result<Option<Self>> {
        let cx = scope.cx();
        let served =
            cx.lookup.get(&LookupQuery::Served { group: group.trim_matches('*'), resource })?;
        let served =
            served.map_err(str::to_owned).during(format_args!("failed to find {resource}"))?;
        let found = served.at("group").text();
        if served.is_null() || ![found, "*"].contains(&group) {
            return Ok(None);
        }
        let version = if version == "*" { served.at("version").text() } else { version };
        let api_version = cx.format(format_args!("{found}/{version}"))?.trim_start_matches('/');
        Self::find(scope, api_version, served.at("kind").text()).map(Some)
    }

    /// A namespaced policy finds only what is in its own namespace.
    pub fn select(&self, scope: &Scope<'_, 'a>, query: &Query<'a>) -> Result<Vec<Json<'a>>> {
        let cx = scope.cx();
        let diagnostics = Diagnostics::default();
        let selector = Selector::compile(&Field::root(query.selector, &diagnostics));
        if let Some(cause) = breakage(&diagnostics.into_vec()) {
            return Err(format!("invalid selector: {cause}").into());
        }
        let namespace = if self.namespaced == Some(false) { "" } else { query.namespace };
        let exact =
            |name: &'a str| Some(name).filter(|name| !name.is_empty() && !has_wildcard(name));
        let within = match exact(namespace)
            .or(scope.subject.confined_to.filter(|_| self.namespaced != Some(false)))
        {
            Some(name) if api_path::is_name(name) => name,
            Some(name) => return Err(format!("{name:?} is no name of a namespace").into()),
            None => "",
        };
        let is_plain = |name: &&str| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte))
        };
        let named = exact(query.name)
            .filter(is_plain)
            .map(|name| format!("?fieldSelector=metadata.name={name}"));
        let list = get(scope, &(self.path(within) + &named.unwrap_or_default()));
        let items =
            list.during(format_args!("failed to list {}", self.resource))?.at("items").items();
        cx.budget.charge(64 * items.len())?;

        let fits = |pattern: &str, name| pattern.is_empty() || matches(pattern, name);
        let selected = items.iter().filter(|object| {
            let document = Document::unplaced(**object);
            let labels = object.at_path(&["metadata", "labels"]);
            fits(namespace, document.namespace())
                && fits(query.name, document.name())
                && selector.as_ref().is_none_or(|selector| selector.matches(labels))
        });
        // The items of a list lack their type.
        Ok(selected.map(|object| self.typed(scope, *object)).collect())
    }

    /// What is written to `subresource` of one of its objects: its Scale, or the object itself.
    pub fn body(
        &self,
        scope: &Scope<'_, 'a>,
        object: Json<'a>,
        subresource: &str,
    ) -> Result<Json<'a>> {
        if subresource != "scale" {
            return Ok(object);
        }
        let document = Document::unplaced(object);
        let path = format!("{}/{}/scale", self.path(document.namespace()), document.name());
        get(scope, &path).during(format_args!("failed to get the scale of {}", document.name()))
    }

    fn path(&self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let within = if namespace.is_empty() { "" } else { "/namespaces/" };
        format!("/{root}/{}{within}{namespace}/{}", self.api_version, self.resource)
    }

    /// `object` with this type before its other fields.
    pub fn typed(&self, scope: &Scope<'_, 'a>, object: Json<'a>) -> Json<'a> {
        let head =
            [("apiVersion", Json::String(self.api_version)), ("kind", Json::String(self.name))];
        let rest =
            object.members().iter().filter(|(key, _)| !matches!(*key, "apiVersion" | "kind"));
        Json::object(scope.cx().arena, &head.iter().chain(rest).copied().collect::<Vec<_>>())
    }
}

fn get<'a>(scope: &Scope<'_, 'a>, path: &str) -> Result<Json<'a>> {
    let path = api_path::check(path, scope.subject.confined_to)?;
    let call = Call { destination: Destination::ApiServer(&path), body: None };
    Ok(scope.cx().lookup.get(&LookupQuery::Call(call))?.map_err(str::to_owned)?)
}
