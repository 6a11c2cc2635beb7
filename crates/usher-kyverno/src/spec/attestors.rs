//! The attestors of `verifyImages` and of `validate.manifests`, and credentials for registries.

use std::collections::BTreeMap;

use usher_core::access::Access;
use usher_core::spec::{Field, Severity};
use usher_expr::regex::Matcher;
use usher_images::Hash;
use usher_images::question::{
    Attestor, Cosign, CredentialProvider, Credentials, Format, Identity, Keyless, Notary, Pattern,
    SecretName, Signer,
};

const KINDS: [&str; 4] = ["keys", "certificates", "keyless", "attestor"];
const END_OF_KEY: &str = "-----END PUBLIC KEY-----";
const MAX_DEPTH: usize = 8;
const NEEDS_IDENTITY: &str =
    "a keyless attestor of type SigstoreBundle needs both a subject and an issuer";

/// It passes once `required` of its entries have.
pub struct AttestorSet {
    pub required: usize,
    pub entries: Vec<SetEntry>,
}

/// One entry of a set. Each text before it is its path as upstream writes it in messages.
pub enum SetEntry {
    Attestor(String, Attestor),
    Set(AttestorSet),
    /// It can verify nothing, for this reason.
    Impossible(String, &'static str),
}

/// What the attestors of one entry of `verifyImages` share.
pub struct Inherited {
    /// Absent for Notary.
    pub format: Option<Format>,
    /// With the entry's `repository`, `annotations` and `cosignOCI11`.
    pub cosign: Cosign,
}

pub fn text(field: &Field<'_>, key: &str) -> String {
    field.get(key).string().unwrap_or_default().to_owned()
}

pub fn flag(field: &Field<'_>, key: &str) -> bool {
    field.get(key).boolean().unwrap_or(false)
}

pub fn text_map(field: &Field<'_>) -> BTreeMap<String, String> {
    let pair = |(key, value): (&str, Field<'_>)| {
        (key.to_owned(), value.string().unwrap_or_default().to_owned())
    };
    field.members().into_iter().map(pair).collect()
}

fn has_variable(text: &str) -> bool {
    text.contains("{{")
}

pub fn hash(field: &Field<'_>) -> Hash {
    let name = field.string().filter(|name| !name.is_empty() && !has_variable(name));
    let hash = name.map_or(Some(Hash::Sha256), Hash::named);
    if hash.is_none() {
        field.fail(
            "Invalid signature algorithm provided; expected sha224, sha256, sha384 or sha512",
        );
    }
    hash.unwrap_or_default()
}

/// Nothing if the field is empty.
pub fn pattern(field: &Field<'_>, of: fn(String) -> Pattern) -> Option<Pattern> {
    let pattern = of(field.string().filter(|text| !text.is_empty())?.to_owned());
    if let Pattern::Regex(source) = &pattern
        && let Some(error) = Matcher::new(source).err().filter(|_| !has_variable(source))
    {
        field.refuse(error.to_string());
    }
    Some(pattern)
}

/// Records that a provider reads the Secret that `name` gives, as `name` or `namespace/name`.
pub fn read_secret(field: &Field<'_>, name: &str) -> SecretName {
    let literal = if has_variable(name) { "" } else { name };
    let SecretName { namespace, name: literal } = SecretName::parse(literal);
    field.record_lookup(Access::OwnSecret { namespace, name: literal });
    SecretName::parse(name)
}

/// A key as a policy gives it. One in a Secret is recorded as a lookup.
pub fn key(field: &Field<'_>, reference: String, hash: Hash) -> Signer {
    if let Some(name) = reference.trim().strip_prefix("k8s://") {
        read_secret(field, name);
    }
    if reference.contains("BEGIN PGP PUBLIC KEY") {
        field.fail("usher does not support PGP keys");
    } else if reference.starts_with("-----BEGIN")
        && !reference.contains("{{")
        && let Err(invalid) = usher_images::PublicKey::from_pem(&reference)
    {
        field.report(Severity::Warning, format!("no image passes: {}", invalid.0));
    }
    Signer::Key(reference, hash)
}

/// From `imageRegistryCredentials`, or from the `credentials` of an ImageValidatingPolicy.
pub fn credentials(field: &Field<'_>) -> Credentials {
    field.only(&["allowInsecureRegistry", "providers", "secrets"]).record_lookup(Access::Registry);
    if flag(field, "allowInsecureRegistry") {
        let message = "plain HTTP is used only for a registry that --allow-registry names";
        field.get("allowInsecureRegistry").report(Severity::Warning, message);
    }
    let providers = field.get("providers").items();
    Credentials {
        secrets: field
            .get("secrets")
            .items()
            .iter()
            .map(|it| read_secret(it, it.required_string()))
            .collect(),
        providers: providers
            .iter()
            .filter_map(|it| it.one_of(&CredentialProvider::NAMES))
            .collect(),
        confined_to: None,
    }
}

impl AttestorSet {
    /// `path` is that of the list, as upstream writes it in messages.
    pub fn parse_all(field: &Field<'_>, path: &str, inherited: &Inherited) -> Vec<Self> {
        let sets = field.items().into_iter().enumerate();
        sets.map(|(index, set)| Self::parse(&set, &format!("{path}[{index}]"), inherited, 0))
            .collect()
    }

    fn parse(field: &Field<'_>, path: &str, inherited: &Inherited, depth: usize) -> Self {
        let written = field.only(&["count", "entries"]).get("entries").items();
        if written.is_empty() {
            field.fail("An entry is required");
        }
        let mut entries = Vec::new();
        for entry in &written {
            let path = |position: usize| format!("{path}.entries[{position}]");
            let known = ["annotations", "repository", "signatureAlgorithm"];
            entry.only(&[&KINDS[..], &known].concat());
            let given = Vec::from_iter(KINDS.into_iter().filter(|kind| entry.get(kind).is_set()));
            match given[..] {
                ["attestor"] if depth < MAX_DEPTH => {
                    let path = path(entries.len()) + ".attestor";
                    entries.push(SetEntry::Set(Self::parse(
                        &entry.get("attestor"),
                        &path,
                        inherited,
                        depth + 1,
                    )));
                }
                ["attestor"] => {
                    entry.fail(format!("attestors are past the limit of {MAX_DEPTH} levels"))
                }
                [kind] => {
                    for attestor in inherited.attestors(entry, kind) {
                        let suffix = if inherited.format.is_some() {
                            format!(".{kind}")
                        } else {
                            String::new()
                        };
                        entries.push(SetEntry::new(path(entries.len()) + &suffix, attestor));
                    }
                }
                _ => entry.fail("keys, certificates, keyless, or a nested attestor is required"),
            }
        }
        let count = field.get("count").integer().filter(|count| *count != 0);
        let required =
            count.map_or(entries.len(), |count| usize::try_from(count).unwrap_or(1)).max(1);
        if count.is_some() && required > entries.len() && !has_variable(&field.json.to_string()) {
            field.get("count").refuse("Count cannot exceed length of entries");
        }
        Self { required, entries }
    }

    /// The set that the fields of the old form make, if it has them.
    pub fn of_old_form(field: &Field<'_>, path: &str, inherited: &Inherited) -> Option<Self> {
        let (kind, signers) = match (text(field, "key"), text(field, "issuer")) {
            (key, _) if !key.is_empty() => ("keys", keys(&field.get("key"), &key, Hash::Sha256)),
            (_, issuer) if !issuer.is_empty() => ("keyless", vec![inherited.keyless(field)]),
            _ => return None,
        };
        let entry = |(position, signer)| {
            SetEntry::new(format!("{path}.entries[{position}].{kind}"), inherited.with(signer))
        };
        let entries = Vec::from_iter(signers.into_iter().enumerate().map(entry));
        Some(Self { required: entries.len(), entries })
    }

    /// For an attestation that names no attestor: any certificate from the trust root will do.
    pub fn of_anyone(field: &Field<'_>, path: &str, inherited: &Inherited) -> Self {
        let message =
            "without attestors, an attestation by anyone with a certificate from Fulcio counts";
        field.report(Severity::Warning, message);
        let path = format!("{path}.entries[0]");
        let entry = match inherited.format {
            Some(_) => SetEntry::new(path, inherited.with(Signer::default())),
            None => SetEntry::Impossible(path, "an attestation of type Notary needs attestors"),
        };
        Self { required: 1, entries: vec![entry] }
    }
}

impl SetEntry {
    fn new(path: String, attestor: Attestor) -> Self {
        let is_named =
            |identity: &Identity| !identity.subject.is_empty() && !identity.issuer.is_empty();
        match &attestor {
            Attestor::Cosign(cosign) => match (&cosign.signer, cosign.format) {
                (Signer::Keyless(keyless), Format::Bundle)
                    if keyless.roots.is_empty() && !keyless.identities.iter().any(is_named) =>
                {
                    Self::Impossible(path, NEEDS_IDENTITY)
                }
                _ => Self::Attestor(path, attestor),
            },
            Attestor::Notary(_) => Self::Attestor(path, attestor),
        }
    }
}

/// Several keys in PEM are one attestor each.
fn keys(field: &Field<'_>, text: &str, hash: Hash) -> Vec<Signer> {
    let all = text
        .split_inclusive(END_OF_KEY)
        .filter(|it| it.ends_with(END_OF_KEY) || !text.contains(END_OF_KEY));
    all.map(|one| key(field, one.trim().to_owned(), hash)).collect()
}

impl Inherited {
    fn with(&self, signer: Signer) -> Attestor {
        Attestor::Cosign(Box::new(Cosign {
            signer,
            format: self.format.unwrap_or_default(),
            ..self.cosign.clone()
        }))
    }

    fn attestors(&self, entry: &Field<'_>, kind: &str) -> Vec<Attestor> {
        let field = &entry.get(kind);
        let signers = match (kind, self.format) {
            ("certificates", format) => {
                let certificate =
                    text(field.only(&["cert", "certChain", "ctlog", "rekor"]), "cert");
                let chain = text(field, "certChain");
                if certificate.is_empty() && chain.is_empty() {
                    field.fail("cert or certChain required");
                }
                if format.is_none() {
                    let certificates = format!("{certificate}\n{chain}");
                    return vec![Attestor::Notary(Notary { certificates, ..Notary::default() })];
                }
                vec![if certificate.is_empty() {
                    Signer::Keyless(Keyless { roots: chain, ..Keyless::default() })
                } else {
                    Signer::Certificate {
                        certificate,
                        chain,
                        hash: hash(&entry.get("signatureAlgorithm")),
                    }
                }]
            }
            (_, None) => {
                field.fail(format!("{kind} field is not allowed for type notary"));
                Vec::new()
            }
            ("keys", _) => {
                field.only(&[
                    "ctlog",
                    "kms",
                    "publicKeys",
                    "rekor",
                    "secret",
                    "signatureAlgorithm",
                ]);
                let secret = field.get("secret");
                let in_secret = secret.only(&["name", "namespace"]).is_set().then(|| {
                    format!(
                        "k8s://{}/{}",
                        secret.get("namespace").required_string(),
                        secret.get("name").required_string()
                    )
                });
                let given = [Some(text(field, "publicKeys")), in_secret, Some(text(field, "kms"))];
                let given =
                    given.into_iter().flatten().find(|it| !it.is_empty()).unwrap_or_default();
                if given.is_empty() {
                    field.fail("A public key, kms key or secret is required");
                }
                keys(field, &given, hash(&field.get("signatureAlgorithm")))
            }
            _ => {
                let known = [
                    "additionalExtensions",
                    "ctlog",
                    "issuer",
                    "issuerRegExp",
                    "rekor",
                    "roots",
                    "subject",
                    "subjectRegExp",
                ];
                let rekor = field.only(&known).get("rekor");
                if !rekor.is_set() && text(field, "roots").is_empty() {
                    field.refuse("Either Rekor URL or roots are required");
                } else if rekor.is_set() && text(&rekor, "url").is_empty() {
                    rekor.refuse("An URL is required");
                }
                vec![self.keyless(field)]
            }
        };
        let rekor = field.get("rekor");
        let ctlog = field.get("ctlog");
        let mut shared = Cosign {
            format: self.format.unwrap_or_default(),
            ignores_log: flag(rekor.only(&["ignoreTlog", "pubkey", "url"]), "ignoreTlog"),
            log_url: text(&rekor, "url"),
            log_keys: text(&rekor, "pubkey"),
            ignores_sct: flag(ctlog.only(&["ignoreSCT", "pubkey", "tsaCertChain"]), "ignoreSCT"),
            sct_keys: text(&ctlog, "pubkey"),
            timestamp_chain: text(&ctlog, "tsaCertChain"),
            ..self.cosign.clone()
        };
        if entry.get("annotations").is_set() {
            shared.annotations = text_map(&entry.get("annotations"));
        }
        shared.repository = Some(text(entry, "repository"))
            .filter(|it| !it.is_empty())
            .unwrap_or(shared.repository);
        signers
            .into_iter()
            .map(|signer| Attestor::Cosign(Box::new(Cosign { signer, ..shared.clone() })))
            .collect()
    }

    fn keyless(&self, field: &Field<'_>) -> Signer {
        let is_exact = self.format == Some(Format::Bundle);
        let plain = if is_exact { Pattern::Exact } else { Pattern::Wildcard };
        let both = |key: &str| {
            let forms = [
                pattern(&field.get(key), plain),
                pattern(&field.get(&format!("{key}RegExp")), Pattern::Regex),
            ];
            Vec::from_iter(forms.into_iter().flatten())
        };
        let subject = both("subject");
        let issuer = both("issuer");
        if is_exact && (subject.is_empty() || issuer.is_empty()) && text(field, "roots").is_empty()
        {
            field.report(Severity::Warning, NEEDS_IDENTITY);
        }
        // For a legacy signature, either form of the subject is enough.
        let subjects = if is_exact || subject.is_empty() {
            vec![subject]
        } else {
            subject.into_iter().map(|it| vec![it]).collect()
        };
        Signer::Keyless(Keyless {
            roots: text(field, "roots"),
            identities: subjects
                .into_iter()
                .map(|subject| Identity { subject, issuer: issuer.clone() })
                .collect(),
            extensions: text_map(&field.get("additionalExtensions")),
        })
    }
}
