//! One entry of `verifyImages`, as the fields of an ImageValidatingPolicy.

use serde_json::{Value as Json, json};
use usher_core::json::Json as Document;
use usher_expr::wildcard::has_wildcard;

use super::cel::{self, Cel, EMPTY_LIST, all, call, concatenation, literal, name};
use super::document::without_empty;
use super::image_parts::LISTS;
use super::scope::{ANY_NAME, Scope};
use super::types::Type;
use super::validate::Validation;
use super::value::Value;
use super::wildcard::{Glob, any_pattern_matches};
use super::{BY_HAND, Converted, Note, refuse};
use crate::spec::{Extractors, ImageCheck};
use crate::variables::Template;

const DEFAULT_REGISTRY: &str = "docker.io/";
const END_OF_KEY: &str = "-----END PUBLIC KEY-----";
const UNSUPPORTED: [&str; 6] =
    ["additionalExtensions", "cosignOCI11", "issuer", "key", "roots", "validate"];

/// Collects the attestors of one entry.
struct Verification<'v> {
    scope: &'v Scope<'v>,
    entry: Document<'v>,
    image: Cel,
    attestors: Vec<Json>,
}

/// A rule matches a reference with its default registry and tag, and a policy in CEL matches it as it is written.
fn spellings(pattern: &str) -> Vec<String> {
    let untagged = pattern
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/') && usher_expr::wildcard::matches(tag, "latest"));
    [pattern].into_iter().chain(untagged.map(|(name, _)| name)).map(str::to_owned).collect()
}

/// Whether `ref` matches one of the patterns.
fn matches_reference(patterns: &[String]) -> Cel {
    let has_registry = name("ref").method("matches", [literal("^([^/]*[.:A-Z][^/]*|localhost)/")]);
    let may_be_default = |it: &&String| {
        it.starts_with(DEFAULT_REGISTRY)
            || has_wildcard(it.split('/').next().unwrap_or_default()) && *it != "*"
    };
    let of_default = Vec::from_iter(patterns.iter().filter(may_be_default));
    any_pattern_matches(patterns, &name("ref"))
        | !has_registry
            & any_pattern_matches(
                &of_default,
                &concatenation([literal(DEFAULT_REGISTRY), name("ref")]),
            )
}

impl Verification<'_> {
    /// `text` under `key`, or under `expression` if it has variables.
    fn value(&self, key: &str, text: &str) -> Converted<Json> {
        let value = self.scope.text(&Template::parse(text, &|| None).unwrap_or_default())?.get;
        Ok(value.text().map_or_else(
            || json!({"expression": value.wrapped()}),
            |it| without_empty(json!({key: it.trim()})),
        ))
    }

    fn identity(keyless: Document<'_>) -> Converted<Json> {
        let mut identity = json!({});
        for key in ["issuer", "subject"] {
            let regex_key = format!("{key}RegExp");
            let (key, text) = match [keyless.at(key).text(), keyless.at(&regex_key).text()] {
                ["", ""] => (&*regex_key, ".*".to_owned()),
                ["", regex] => (&*regex_key, regex.to_owned()),
                [plain, ""] if has_wildcard(plain) => {
                    (&*regex_key, Glob::new(plain).regex().text().unwrap_or_default().to_owned())
                }
                [plain, ""] => (key, plain.to_owned()),
                _ => {
                    return refuse(
                        format!("an identity can have only one of {key} and {regex_key}"),
                        "Join them into one.",
                    );
                }
            };
            identity
                .as_object_mut()
                .into_iter()
                .for_each(|it| _ = it.insert(key.to_owned(), json!(text)));
        }
        Ok(identity)
    }

    /// The attestors that one of `entries` stands for.
    fn signers(&self, entry: Document<'_>) -> Converted<Vec<Json>> {
        let [keys, certificates, keyless] =
            ["keys", "certificates", "keyless"].map(|key| entry.at(key));
        let [certificate, chain] = ["cert", "certChain"].map(|key| certificates.at(key).text());
        if self.entry.at("type").text() == "Notary" {
            return Ok(vec![
                json!({"notary": {"certs": self.value("value", &format!("{certificate}\n{chain}"))?}}),
            ]);
        }
        let secret = keys
            .get("secret")
            .map(|it| format!("k8s://{}/{}", it.at("namespace").text(), it.at("name").text()));
        let (own, signers) = if let Some(text) = keys.at("publicKeys").as_str() {
            let each = text.split_inclusive(END_OF_KEY).filter(|it| !it.trim().is_empty());
            (
                keys,
                each.map(|it| Ok(("key", self.value("data", it.trim())?)))
                    .collect::<Converted<_>>()?,
            )
        } else if !keys.is_null() {
            (
                keys,
                vec![("key", json!({"kms": secret.as_deref().unwrap_or(keys.at("kms").text())}))],
            )
        } else if !certificate.is_empty() {
            (
                certificates,
                vec![(
                    "certificate",
                    json!({"cert": self.value("value", certificate)?, "certChain": self.value("value", chain)?}),
                )],
            )
        } else if !keyless.is_null() && !keyless.to_string().contains("{{") {
            let fields = json!({"identities": [Self::identity(keyless)?], "roots": keyless.at("roots"), "additionalExtensions": keyless.at("additionalExtensions")});
            (keyless, vec![("keyless", fields)])
        } else {
            return refuse("this attestor has no equivalent", BY_HAND);
        };
        let [rekor, ctlog] = ["rekor", "ctlog"].map(|key| own.at(key));
        let log = without_empty(json!({
            "url": rekor.at("url"), "rekorPubKey": rekor.at("pubkey"), "insecureIgnoreTlog": rekor.at("ignoreTlog"),
            "ctLogPubKey": ctlog.at("pubkey"), "tsaCertChain": ctlog.at("tsaCertChain"), "insecureIgnoreSCT": ctlog.at("ignoreSCT"),
        }));
        let annotations =
            self.entry.at("annotations").members().iter().chain(entry.at("annotations").members());
        let annotations = Json::from_iter(annotations.map(|(key, value)| (*key, value.text())));
        let source = without_empty(
            json!({"repository": entry.get("repository").unwrap_or(self.entry.at("repository"))}),
        );
        if json!([log, annotations, source]).to_string().contains("{{") {
            return refuse(
                "a variable stands in a field of an attestor that takes no expression",
                BY_HAND,
            );
        }
        let hash = own.get("signatureAlgorithm").or(entry.get("signatureAlgorithm"));
        let cosign = |(kind, mut signer): (&str, Json)| {
            signer
                .as_object_mut()
                .filter(|_| kind == "key")
                .into_iter()
                .for_each(|it| _ = it.insert("hashAlgorithm".to_owned(), json!(hash)));
            json!({"cosign": without_empty(json!({kind: without_empty(signer), "ctlog": log, "annotations": annotations, "source": source}))})
        };
        Ok(signers.into_iter().map(cosign).collect())
    }

    /// Whether each of `sets` has as many signatures as it asks for.
    fn is_signed(&mut self, sets: &[Document<'_>], attestation: Option<&Cel>) -> Converted<Cel> {
        let mut tests = Vec::new();
        for set in sets {
            let mut names = Vec::new();
            for signer in set
                .at("entries")
                .items()
                .iter()
                .map(|it| self.signers(*it))
                .collect::<Converted<Vec<_>>>()?
                .concat()
            {
                let position = self
                    .attestors
                    .iter()
                    .position(|it| *it == signer)
                    .unwrap_or(self.attestors.len());
                self.attestors.extend((position == self.attestors.len()).then_some(signer));
                names.push(name(&format!("attestors.signer{}", position + 1)));
            }
            let count = json!(set.at("count"))
                .as_u64()
                .filter(|it| *it > 0)
                .map_or(literal(names.len()), literal);
            let function = if attestation.is_some() {
                "verifyAttestationSignatures"
            } else {
                "verifyImageSignatures"
            };
            tests.push(
                call(
                    function,
                    [self.image.clone()]
                        .into_iter()
                        .chain(attestation.cloned())
                        .chain([Cel::List(names)]),
                )
                .compare(">=", count),
            );
        }
        Ok(all(tests))
    }
}

/// The list of the images that an extractor finds in `object`.
fn extracted(object: &Value, path: &[Box<str>], last: &str) -> Cel {
    match path.split_first() {
        None => {
            let image = object.field(last);
            cel::choose(image.present, Cel::List(vec![image.get]), EMPTY_LIST)
        }
        Some((key, rest)) if &**key == "*" => object
            .or(EMPTY_LIST)
            .each("map", |item| extracted(&Value::new(item, object.of_type.item()), rest, last))
            .method("flatten", []),
        Some((key, rest)) => extracted(&object.field(key), rest, last),
    }
}

impl Scope<'_> {
    /// The fields of the `spec` for an `entry`, and its validations.
    pub fn verification(
        &self,
        entry: Document<'_>,
        check: &ImageCheck,
        extractors: &Extractors,
        object: &Value,
    ) -> Converted<(Json, Vec<Validation>)> {
        if let Some(key) = UNSUPPORTED.iter().find(|key| entry.get(key).is_some()) {
            return refuse(format!("the field {key} of verifyImages has no equivalent"), BY_HAND);
        }
        let patterns = |trees: &[crate::variables::Tree]| {
            trees
                .iter()
                .map(|it| it.literal_at(&[]).map(spellings))
                .collect::<Option<Vec<_>>>()
                .map(|it| it.concat())
        };
        let (Some(matched), Some(skipped)) =
            (patterns(&check.references), patterns(&check.skipped_references))
        else {
            return refuse("a variable gives the references of the images", "Write them out.");
        };
        let is_matched = matches_reference(&matched) & !matches_reference(&skipped);
        let are_globs = is_matched == any_pattern_matches(&matched, &name("ref"))
            && !matched.iter().any(|it| it.contains(['[', '{', '\\']));
        let references = if are_globs {
            Json::from_iter(matched.iter().map(|it| json!({"glob": it})))
        } else {
            json!([{"expression": is_matched.wrapped()}])
        };

        let custom = Vec::from_iter(extractors.0.iter().flat_map(|(_, it)| it));
        if custom.iter().any(|it| it.query.is_some()) || extractors.0.len() > 1 {
            return refuse(
                "image extractors with a jmesPath, or for several kinds, are not converted",
                BY_HAND,
            );
        }
        let found = concatenation(custom.iter().map(|it| extracted(object, &it.path, &it.value)));
        let lists = if custom.is_empty() { &LISTS[..] } else { &["extracted"] };
        let images =
            self.shared.variable(
                "images",
                concatenation(lists.iter().map(|key| {
                    name("images").at(literal(*key), true).method("orValue", [EMPTY_LIST])
                })),
            );
        let image = Cel::item();
        let for_all = |holds: Cel, message: String| {
            Validation::new(images.clone().bound("all", &[&image], vec![holds]), literal(message))
        };

        let mut verification =
            Verification { scope: self, entry, image: image.clone(), attestors: Vec::new() };
        let mut validations = Vec::new();
        let sets = entry.at("attestors").items();
        validations.extend(
            (!sets.is_empty())
                .then(|| verification.is_signed(sets, None))
                .transpose()?
                .map(|it| for_all(it, "An image lacks a valid signature.".to_owned())),
        );
        let mut attestations = Vec::new();
        for (position, (written, conditions)) in
            entry.at("attestations").items().iter().zip(&check.conditions).enumerate()
        {
            let of_type = written.get("type").unwrap_or(written.at("predicateType")).text();
            let own = format!("attestation{}", position + 1);
            let reference = name("attestations").field(&own);
            let is_notary = entry.at("type").text() == "Notary";
            attestations.push(json!({"name": own, if is_notary { "referrer" } else { "intoto" }: {"type": of_type}}));
            if written.at("attestors").items().is_empty() {
                return refuse("an attestation has no attestors", "Name who must have signed it.");
            }
            let payload = call("extractPayload", [image.clone(), reference.clone()]);
            let scope = self.with(
                ANY_NAME,
                Ok(Value::new(
                    if is_notary { payload } else { payload.field("predicate") },
                    Type::Unknown,
                )),
            );
            let met = conditions
                .iter()
                .map(|it| scope.conditions(it).map(|it| it.get))
                .collect::<Converted<Vec<_>>>()?;
            self.shared.notes.borrow_mut().extend((!met.is_empty()).then_some(Note::Attestations));
            let holds = verification
                .is_signed(written.at("attestors").items(), Some(&reference))?
                & all(met);
            validations.push(for_all(
                holds,
                format!("An image lacks a valid attestation of type {of_type}."),
            ));
        }
        if validations.is_empty() {
            return refuse(
                "the entry only pins digests, which needs no signature",
                "Keep this rule as it is.",
            );
        }
        let named = |(position, signer): (usize, &Json)| {
            Json::from_iter(
                [("name".to_owned(), json!(format!("signer{}", position + 1)))]
                    .into_iter()
                    .chain(signer.as_object().cloned().unwrap_or_default()),
            )
        };
        let fields = json!({
            "matchImageReferences": references,
            "images": Vec::from_iter((!custom.is_empty()).then(|| json!({"name": "extracted", "expression": found.wrapped()}))),
            "credentials": entry.at("imageRegistryCredentials"),
            "validationConfigurations": {"mutateDigest": check.mutates_digest, "verifyDigest": check.verifies_digest, "required": check.is_required},
            "attestors": Vec::from_iter(verification.attestors.iter().enumerate().map(named)),
            "attestations": attestations,
        });
        Ok((fields, validations))
    }
}
