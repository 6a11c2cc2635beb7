//! The fields that an ImageValidatingPolicy has beyond those of a ValidatingPolicy.

use globset::{GlobBuilder, GlobMatcher};
use usher_core::spec::Field;
use usher_expr::cel::Type;
use usher_expr::cel_policy::{Expression, Reader};
use usher_images::question::{
    Attestor, Cosign, Credentials, Format, Identity, Keyless, Notary, Pattern, SecretName, Signer,
    TrustRootSource,
};

use crate::spec::attestors::{credentials, flag, hash, key, pattern, read_secret, text, text_map};

/// They are fields of its `spec`.
pub const FIELDS: [&str; 6] = [
    "attestations",
    "attestors",
    "credentials",
    "images",
    "matchImageReferences",
    "validationConfigurations",
];

/// The short names that cosign has for types of predicates.
const PREDICATE_TYPES: [(&str, &str); 10] = [
    ("custom", "https://cosign.sigstore.dev/attestation/v1"),
    ("slsaprovenance", "https://slsa.dev/provenance/v0.2"),
    ("slsaprovenance02", "https://slsa.dev/provenance/v0.2"),
    ("slsaprovenance1", "https://slsa.dev/provenance/v1"),
    ("spdx", "https://spdx.dev/Document"),
    ("spdxjson", "https://spdx.dev/Document"),
    ("cyclonedx", "https://cyclonedx.org/bom"),
    ("link", "https://in-toto.io/Link/v1"),
    ("vuln", "https://cosign.sigstore.dev/attestation/vuln/v1"),
    ("openvex", "https://openvex.dev/ns"),
];

/// Which images a policy is for, and who may have signed them.
pub struct ImagePolicy {
    /// Without any, it is for all.
    pub references: Vec<ReferenceMatcher>,
    /// Each gives a list of images under its name.
    pub extractors: Vec<(Box<str>, Expression)>,
    pub attestors: Vec<NamedAttestor>,
    pub attestations: Vec<NamedAttestation>,
    pub credentials: Credentials,
    pub mutates_digest: bool,
    pub verifies_digest: bool,
    pub is_required: bool,
}

/// One item of `matchImageReferences`.
pub enum ReferenceMatcher {
    Glob(GlobMatcher),
    Expression(Expression),
}

/// One item of `attestors`.
pub struct NamedAttestor {
    pub name: Box<str>,
    /// Without the texts that expressions give.
    pub attestor: Attestor,
    pub computed: Vec<(Place, Expression)>,
    /// For the repository of its signatures.
    pub secrets: Vec<SecretName>,
}

/// Where the text that an expression gives belongs in an attestor.
#[derive(Clone, Copy)]
pub enum Place {
    Key,
    Certificate,
    Chain,
    /// Of the identity at this position.
    Subject(usize),
    TrustRoot,
    NotaryCertificates,
    TimestampRoots,
}

/// One item of `attestations`.
pub struct NamedAttestation {
    pub name: Box<str>,
    /// The type of the predicate of an in-toto statement, which cosign signs.
    pub predicate_type: Option<String>,
    /// The artifact type of a referrer, which Notation signs.
    pub artifact_type: Option<String>,
}

impl ImagePolicy {
    /// `reader` knows the policy's variables.
    pub fn parse(spec: &Field<'_>, reader: &Reader) -> Self {
        let configuration = spec.get("validationConfigurations");
        let is_on = |key| {
            configuration
                .only(&["mutateDigest", "required", "verifyDigest"])
                .get(key)
                .boolean()
                .unwrap_or(true)
        };
        let extractor = |item: &Field<'_>| {
            let name = item.only(&["expression", "name"]).get("name").required_string();
            (name.into(), reader.expression(&item.get("expression"), &[]))
        };
        let each = |key| spec.get(key).items();
        Self {
            references: each("matchImageReferences")
                .iter()
                .filter_map(ReferenceMatcher::parse)
                .collect(),
            extractors: each("images").iter().map(extractor).collect(),
            attestors: each("attestors")
                .iter()
                .map(|item| NamedAttestor::parse(item, reader))
                .collect(),
            attestations: each("attestations").iter().map(NamedAttestation::parse).collect(),
            credentials: credentials(&spec.get("credentials")),
            mutates_digest: is_on("mutateDigest"),
            verifies_digest: is_on("verifyDigest"),
            is_required: is_on("required"),
        }
    }
}

impl ReferenceMatcher {
    fn parse(field: &Field<'_>) -> Option<Self> {
        match (&*text(field.only(&["expression", "glob"]), "glob"), &*text(field, "expression")) {
            ("", "") => field.fail("either glob or expression must be set"),
            ("", _) => {
                let expression = Reader::of_image_references()
                    .expression(&field.get("expression"), &[Type::Bool]);
                return Some(Self::Expression(expression));
            }
            (glob, _) => {
                // Without separators, upstream's `**` is the same as `*`.
                let mut glob = glob.to_owned();
                while glob.contains("**") {
                    glob = glob.replace("**", "*");
                }
                match GlobBuilder::new(&glob).backslash_escape(true).empty_alternates(true).build()
                {
                    Ok(built) if glob.len() <= 1024 => {
                        return Some(Self::Glob(built.compile_matcher()));
                    }
                    Ok(_) => field.get("glob").fail("the glob is past the limit of 1,024 bytes"),
                    Err(error) => field.get("glob").fail(error.to_string()),
                }
            }
        }
        None
    }
}

impl NamedAttestation {
    fn parse(field: &Field<'_>) -> Self {
        let type_of = |key| {
            let holder = field.only(&["intoto", "name", "referrer"]).get(key);
            holder.only(&["type"]).is_set().then(|| holder.get("type").required_string())
        };
        let spelt_out = |name: &str| {
            PREDICATE_TYPES
                .iter()
                .find(|(short, _)| *short == name)
                .map_or(name, |(_, long)| *long)
                .to_owned()
        };
        Self {
            name: field.get("name").required_string().into(),
            predicate_type: type_of("intoto").map(spelt_out),
            artifact_type: type_of("referrer").map(str::to_owned),
        }
    }
}

/// Reads the fields of one attestor, and collects its expressions.
struct AttestorReader<'r> {
    reader: &'r Reader,
    computed: Vec<(Place, Expression)>,
}

impl NamedAttestor {
    fn parse(field: &Field<'_>, reader: &Reader) -> Self {
        let mut reader = AttestorReader { reader, computed: Vec::new() };
        let cosign = field.only(&["cosign", "name", "notary"]).get("cosign");
        let notary = field.get("notary");
        if cosign.is_set() == notary.is_set() {
            field.fail("exactly one of cosign and notary is required");
        }
        let attestor = if cosign.is_set() {
            Attestor::Cosign(Box::new(reader.cosign(&cosign)))
        } else {
            Attestor::Notary(Notary {
                certificates: reader.value(
                    &notary.only(&["certs", "tsaCerts"]).get("certs"),
                    Place::NotaryCertificates,
                ),
                timestamp_roots: reader.value(&notary.get("tsaCerts"), Place::TimestampRoots),
            })
        };
        let secrets = cosign.get("source").get("PullSecrets").items();
        let secrets = secrets
            .iter()
            .map(|it| read_secret(it, it.only(&["name"]).get("name").required_string()))
            .collect();
        Self {
            name: field.get("name").required_string().into(),
            attestor,
            computed: reader.computed,
            secrets,
        }
    }
}

impl AttestorReader<'_> {
    fn expression(&mut self, field: &Field<'_>, place: Place) {
        if field.string().is_some_and(|source| !source.is_empty()) {
            self.computed.push((place, self.reader.expression(field, &[])));
        }
    }

    /// Of a block that has a `value` or an `expression`.
    fn value(&mut self, field: &Field<'_>, place: Place) -> String {
        self.expression(&field.only(&["expression", "value"]).get("expression"), place);
        text(field, "value")
    }

    fn cosign(&mut self, field: &Field<'_>) -> Cosign {
        field.only(&[
            "annotations",
            "certificate",
            "ctlog",
            "key",
            "keyless",
            "source",
            "trustedRoot",
            "tuf",
        ]);
        let log = field.get("ctlog");
        log.only(&[
            "ctLogPubKey",
            "insecureIgnoreSCT",
            "insecureIgnoreTlog",
            "rekorPubKey",
            "tsaCertChain",
            "url",
        ]);
        let source = field.get("source");
        let tuf = field.get("tuf");
        let root = tuf.only(&["mirror", "root"]).get("root");
        let inline = self.value(&field.get("trustedRoot"), Place::TrustRoot);
        let trust_root = match [
            text(&tuf, "mirror"),
            text(root.only(&["data", "path"]), "data"),
            text(&root, "path"),
        ] {
            _ if !inline.is_empty() => TrustRootSource::Inline(inline),
            parts if parts.iter().all(String::is_empty) => TrustRootSource::Operator,
            [mirror, root, root_path] => TrustRootSource::Tuf { mirror, root, root_path },
        };
        Cosign {
            format: Format::Detected,
            signer: self.signer(field),
            annotations: text_map(&field.get("annotations")),
            repository: text(
                source.only(&["PullSecrets", "repository", "tagPrefix"]),
                "repository",
            ),
            tag_prefix: text(&source, "tagPrefix"),
            reads_legacy_referrers: false,
            ignores_log: flag(&log, "insecureIgnoreTlog"),
            log_url: text(&log, "url"),
            log_keys: text(&log, "rekorPubKey"),
            ignores_sct: flag(&log, "insecureIgnoreSCT"),
            sct_keys: text(&log, "ctLogPubKey"),
            timestamp_chain: text(&log, "tsaCertChain"),
            trust_root,
        }
    }

    fn signer(&mut self, cosign: &Field<'_>) -> Signer {
        let given = Vec::from_iter(
            ["key", "certificate", "keyless"].into_iter().filter(|kind| cosign.get(kind).is_set()),
        );
        let [kind] = given[..] else {
            cosign.fail("exactly one of key, certificate and keyless is required");
            return Signer::Key(String::new(), Default::default());
        };
        let field = &cosign.get(kind);
        match kind {
            "key" => {
                self.expression(
                    &field.only(&["data", "expression", "hashAlgorithm", "kms"]).get("expression"),
                    Place::Key,
                );
                let reference = Some(text(field, "data"))
                    .filter(|it| !it.is_empty())
                    .unwrap_or_else(|| text(field, "kms"));
                key(field, reference, hash(&field.get("hashAlgorithm")))
            }
            "certificate" => Signer::Certificate {
                certificate: self
                    .value(&field.only(&["cert", "certChain"]).get("cert"), Place::Certificate),
                chain: self.value(&field.get("certChain"), Place::Chain),
                hash: Default::default(),
            },
            _ => {
                let identities = field
                    .only(&["additionalExtensions", "identities", "roots"])
                    .get("identities")
                    .items();
                if identities.is_empty() {
                    field.fail("at least one identity is required");
                }
                Signer::Keyless(Keyless {
                    roots: text(field, "roots"),
                    identities: identities
                        .iter()
                        .enumerate()
                        .map(|(position, it)| self.identity(it, position))
                        .collect(),
                    extensions: text_map(&field.get("additionalExtensions")),
                })
            }
        }
    }

    /// As in cosign, a regular expression takes the place of the exact text.
    fn identity(&mut self, field: &Field<'_>, position: usize) -> Identity {
        field.only(&["issuer", "issuerRegExp", "subject", "subjectExpression", "subjectRegExp"]);
        self.expression(&field.get("subjectExpression"), Place::Subject(position));
        let either = |key: &str| {
            let regex = pattern(&field.get(&format!("{key}RegExp")), Pattern::Regex);
            Vec::from_iter(regex.or_else(|| pattern(&field.get(key), Pattern::Exact)))
        };
        Identity { subject: either("subject"), issuer: either("issuer") }
    }
}

impl Place {
    pub fn fill(self, attestor: &mut Attestor, text: String) {
        match (self, attestor) {
            (Self::TimestampRoots, Attestor::Notary(notary)) => notary.timestamp_roots = text,
            (_, Attestor::Notary(notary)) => notary.certificates = text,
            (Self::TrustRoot, Attestor::Cosign(cosign)) => {
                cosign.trust_root = TrustRootSource::Inline(text)
            }
            (_, Attestor::Cosign(cosign)) => match (self, &mut cosign.signer) {
                (Self::Chain, Signer::Certificate { chain: own, .. })
                | (_, Signer::Certificate { certificate: own, .. } | Signer::Key(own, _)) => {
                    *own = text
                }
                (Self::Subject(position), Signer::Keyless(keyless)) => {
                    let identity = keyless.identities.get_mut(position);
                    identity
                        .into_iter()
                        .for_each(|it| it.subject.push(Pattern::Exact(text.clone())));
                }
                (_, Signer::Keyless(_)) => {}
            },
        }
    }
}
