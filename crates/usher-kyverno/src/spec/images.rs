//! The `verifyImages` of a rule, and its `imageExtractors`.

use usher_core::json::{Arena, Json};
use usher_core::spec::{Field, Severity};
use usher_images::question::{Cosign, Credentials, Format};

use super::attestors::{self, AttestorSet, Inherited, flag, text, text_map};
use super::{Conditions, FailureAction, Templated};
use crate::variables::{Query, Template, Tree};

const FIELDS: [&str; 21] = [
    "additionalExtensions",
    "annotations",
    "attestations",
    "attestors",
    "cosignOCI11",
    "failureAction",
    "image",
    "imageReferences",
    "imageRegistryCredentials",
    "issuer",
    "key",
    "mutateDigest",
    "repository",
    "required",
    "roots",
    "skipImageReferences",
    "subject",
    "type",
    "useCache",
    "validate",
    "verifyDigest",
];

/// One entry of `verifyImages`.
pub struct ImageCheck {
    /// Each gives a pattern, or a list of them.
    pub references: Vec<Tree>,
    pub skipped_references: Vec<Tree>,
    pub mutates_digest: bool,
    pub verifies_digest: bool,
    pub is_required: bool,
    pub uses_cache: bool,
    /// Whether it has any attestor or attestation.
    pub verifies: bool,
    pub evidence: Templated<Evidence>,
    /// For each attestation. All must hold for each of its statements.
    pub conditions: Vec<Vec<Conditions>>,
    /// `validate.deny.conditions` and `validate.message`.
    pub denial: Option<(Conditions, Template)>,
}

/// What an image must come with.
pub struct Evidence {
    /// All must pass.
    pub attestors: Vec<AttestorSet>,
    pub attestations: Vec<Attestation>,
    pub credentials: Credentials,
}

/// One type of statement that must be signed.
pub struct Attestation {
    /// The variable that has its predicate. Empty for none.
    pub name: String,
    pub statement_type: String,
    /// All must pass.
    pub attestors: Vec<AttestorSet>,
}

impl ImageCheck {
    /// `inherited` is the failure action of the policy.
    pub fn parse(field: &Field<'_>, inherited: &FailureAction) -> Self {
        let is_on = |key| field.only(&FIELDS).get(key).boolean().unwrap_or(true);
        let mutates_digest = is_on("mutateDigest");
        let action = field.json.at("failureAction").as_str();
        if mutates_digest
            && !action.map_or(inherited.enforces, |it| it.eq_ignore_ascii_case("Enforce"))
        {
            field
                .get("mutateDigest")
                .report(Severity::Warning, "the rule only audits, and still pins images; Kyverno says that mutateDigest must be set to false for ‘Audit’ failure action");
        }
        let patterns = |fields: Vec<Field<'_>>| {
            Vec::from_iter(
                fields
                    .iter()
                    .filter(|it| it.string().is_some_and(|text| !text.is_empty()))
                    .map(Tree::compile),
            )
        };
        let references =
            patterns([field.get("imageReferences").items(), vec![field.get("image")]].concat());
        if references.is_empty() {
            field.fail("An image reference is required");
        }
        let attestations = field.get("attestations").items();
        let conditions_of = |it: &Field<'_>| {
            Vec::from_iter(
                it.get("conditions")
                    .items()
                    .iter()
                    .map(|it| Conditions::parse(it).without_empty_any()),
            )
        };
        let validation = field.get("validate");
        let deny = validation.only(&["deny", "message"]).get("deny");
        let denial = deny.only(&["conditions"]).is_set().then(|| {
            (Conditions::parse(&deny.get("conditions")), Template::read(&validation.get("message")))
        });
        let is_given =
            |key| !matches!(field.json.at(key), Json::Null | Json::String("") | Json::Array([]));
        Self {
            references,
            skipped_references: patterns(field.get("skipImageReferences").items()),
            mutates_digest,
            verifies_digest: is_on("verifyDigest"),
            is_required: is_on("required"),
            uses_cache: is_on("useCache"),
            verifies: ["attestors", "attestations", "key", "issuer"].into_iter().any(is_given),
            evidence: parse_evidence(field),
            conditions: attestations.iter().map(conditions_of).collect(),
            denial,
        }
    }
}

/// Without the fields whose variables are filled in at another time.
fn parse_evidence(field: &Field<'_>) -> Templated<Evidence> {
    let arena = Arena::new();
    let apart = ["image", "imageReferences", "skipImageReferences", "validate"];
    let mut json = apart.into_iter().fold(field.json, |json, key| json.without(&arena, key));
    if let Json::Array(all) = json.at("attestations") {
        let all = Vec::from_iter(all.iter().map(|it| it.without(&arena, "conditions")));
        json = json.with(&arena, "attestations", Json::array(&arena, &all));
    }
    Templated::parse(&field.holding(json), Evidence::parse)
}

impl Evidence {
    fn parse(field: &Field<'_>) -> Self {
        let types = [
            ("Cosign", Some(Format::Legacy)),
            ("SigstoreBundle", Some(Format::Bundle)),
            ("Notary", None),
        ];
        let inherited = &Inherited {
            format: field.get("type").one_of(&types).unwrap_or(Some(Format::Legacy)),
            cosign: Cosign {
                annotations: text_map(&field.get("annotations")),
                repository: text(field, "repository"),
                reads_legacy_referrers: flag(field, "cosignOCI11"),
                ..Cosign::default()
            },
        };
        let with_old_form = |holder: &Field<'_>, path: &str, takes_it: bool| {
            let mut sets = AttestorSet::parse_all(&holder.get("attestors"), path, inherited);
            let path = format!("{path}[{}]", sets.len());
            sets.extend(
                takes_it.then(|| AttestorSet::of_old_form(field, &path, inherited)).flatten(),
            );
            sets
        };
        let attestation = |(index, item): (usize, &Field<'_>)| {
            item.only(&["attestors", "conditions", "name", "predicateType", "type"]);
            let statement_type = Some(text(item, "type"))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| text(item, "predicateType"));
            if statement_type.is_empty() {
                item.fail("missing type");
            }
            let path = format!(".attestations[{index}].attestors");
            let mut attestors = with_old_form(item, &path, true);
            if attestors.is_empty() {
                attestors.push(AttestorSet::of_anyone(item, &format!("{path}[0]"), inherited));
            }
            Attestation { name: text(item, "name"), statement_type, attestors }
        };
        let attestations =
            Vec::from_iter(field.get("attestations").items().iter().enumerate().map(attestation));
        Self {
            attestors: with_old_form(field, ".attestors", attestations.is_empty()),
            attestations,
            credentials: attestors::credentials(&field.get("imageRegistryCredentials")),
        }
    }
}

/// Finds images in the objects of one kind.
pub struct Extractor {
    /// The key under which the variable `images` has them.
    pub name: Box<str>,
    /// The keys that lead to the objects that hold an image. `*` is each item or member.
    pub path: Vec<Box<str>>,
    /// The field of those that holds the image.
    pub value: Box<str>,
    /// The field that names it. Empty for its JSON pointer.
    pub key: Box<str>,
    /// Applied to the text.
    pub query: Option<Query>,
}

/// The `imageExtractors` of a rule, by kind.
#[derive(Default)]
pub struct Extractors(pub Vec<(Box<str>, Vec<Extractor>)>);

impl Extractors {
    /// What a query has made of a text cannot be written back, so it rules out `mutates_digest`.
    pub fn parse(field: &Field<'_>, mutates_digest: bool) -> Self {
        let extractor = |item: &Field<'_>| {
            let steps = item
                .only(&["jmesPath", "key", "name", "path", "value"])
                .get("path")
                .required_string()
                .split('/');
            let mut path =
                Vec::from_iter(steps.map(str::trim).filter(|it| !it.is_empty()).map(Box::from));
            let value = Some(text(item, "value"))
                .filter(|it| !it.is_empty())
                .map(Box::from)
                .or_else(|| path.pop());
            let query = item.get("jmesPath");
            let source = query.string().filter(|it| !it.is_empty());
            if source.is_some() && mutates_digest {
                query.refuse("jmespath may not be used in an image extractor when mutating digests with verify images");
            }
            Extractor {
                name: item
                    .get("name")
                    .string()
                    .filter(|it| !it.is_empty())
                    .unwrap_or("custom")
                    .into(),
                path,
                value: value.unwrap_or_default(),
                key: text(item, "key").into(),
                query: source.map(|source| Query::compile(source, &query)),
            }
        };
        let of_kind = |(kind, list): (&str, Field<'_>)| {
            (kind.into(), list.items().iter().map(extractor).collect())
        };
        Self(field.members().into_iter().map(of_kind).collect())
    }
}

/// All entries of a rule, and where their images are.
pub struct VerifyImages {
    pub checks: Vec<ImageCheck>,
    pub extractors: Extractors,
}

impl VerifyImages {
    pub fn parse(rule: &Field<'_>, inherited: &FailureAction) -> Self {
        let checks = Vec::from_iter(
            rule.get("verifyImages").items().iter().map(|it| ImageCheck::parse(it, inherited)),
        );
        let mutates_digest = checks.iter().any(|check| check.mutates_digest);
        Self { checks, extractors: Extractors::parse(&rule.get("imageExtractors"), mutates_digest) }
    }
}
