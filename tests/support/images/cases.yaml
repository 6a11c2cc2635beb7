# Policies by group and name. Each has one entry of `verifyImages` or a list of them, the fields of a
# `rule`, or the `policy` fields of an ImageValidatingPolicy. `images` gives `pass` or a part of the
# denial for images of catalogue.rs. `differences` names the row of docs/reference/compatibility.md
# where Kyverno's verdict is another; `make differential DIALECTS=images` checks that.
anchors:
  - &a {keys: {publicKeys: $KEY_A, rekor: &no-log {ignoreTlog: true}, ctlog: &no-sct {ignoreSCT: true}}}
  - &b {keys: {publicKeys: $KEY_B, rekor: *no-log, ctlog: *no-sct}}
  - &c {keys: {publicKeys: $KEY_C, rekor: *no-log, ctlog: *no-sct}}
  - &by-a [{entries: [*a]}]
  - &log {url: $SIGSTORE}
  - &workflow [{entries: [{keyless: {subject: $SUBJECT, issuer: $ISSUER, rekor: *log}}]}]
  - &company [{entries: [{certificates: {cert: $COMPANY_ROOT}}]}]
  - &clean [{all: [{key: "{{ critical }}", operator: Equals, value: 0, message: it has critical findings}]}]
  - &signed [{expression: "images.containers.map(i, verifyImageSignatures(i, [attestors.x])).all(n, n > 0)", message: not signed}]
  - &unlogged {insecureIgnoreTlog: true, insecureIgnoreSCT: true}
  - &key-a [{name: x, cosign: {key: {data: $KEY_A}, ctlog: *unlogged}}]
  - &tuf {mirror: $SIGSTORE/tuf, root: {data: $TUF_ROOT}}
  - &identity [{subject: $SUBJECT, issuer: $ISSUER}]
  - &scan https://example.test/scan/v1
  - &scanned {expression: "images.containers.all(i, verifyAttestationSignatures(i, attestations.scan, [attestors.x]) > 0)", message: not scanned}
  - &waived Flags that waive the log or the SCT
  - &strangers Statements of other types and signers
  - &fallback Bundles under the fallback tag
  - &ignored Fields of an attestor that Kyverno ignores
  - &platform An index without `linux/amd64`

keys:
  key:
    verifyImages: {attestors: *by-a}
    images:
      by-a: pass
      by-a-and-b: pass
      index: pass
      unsigned: "failed to verify image $REGISTRY/unsigned:v1: .attestors[0].entries[0].keys: no signatures found"
      by-b: "no matching signatures: invalid signature when validating ASN.1 encoded signature"
      borrowed-signature: "no matching signatures: invalid or missing digest in claim: sha256:"
      missing: image tag not found
      bundle: "which needs type: SigstoreBundle"
      signed-elsewhere: no signatures found
      front/referred: no signatures found
  rsa:
    verifyImages: {attestors: [{entries: [{keys: {publicKeys: $KEY_RSA, rekor: *no-log, ctlog: *no-sct}}]}]}
    images: {by-rsa: pass, by-a: "crypto/rsa: verification error"}
  other-hash:
    verifyImages: {attestors: [{entries: [{keys: {publicKeys: $KEY_P384, signatureAlgorithm: sha384, rekor: *no-log, ctlog: *no-sct}}]}]}
    images: {by-p384: pass}
  wrong-hash:
    verifyImages: {attestors: [{entries: [{keys: {publicKeys: $KEY_P384, rekor: *no-log, ctlog: *no-sct}}]}]}
    images: {by-p384: invalid signature}
  all-entries:
    verifyImages: {attestors: [{entries: [*a, *b]}]}
    images: {by-a-and-b: pass, by-a: ".attestors[0].entries[1].keys: no matching signatures"}
  all-sets:
    verifyImages: {attestors: [{entries: [*a]}, {entries: [*b]}]}
    images: {by-a-and-b: pass, by-a: ".attestors[1].entries[0].keys"}
  one-of-two:
    verifyImages: {attestors: [{count: 1, entries: [*a, *b]}]}
    images: {by-a: pass, by-b: pass, unsigned: "no signatures found; .attestors[0].entries[1].keys: no signatures found"}
  two-keys-in-one:
    verifyImages: {attestors: [{entries: [{keys: {publicKeys: $KEY_A$KEY_B, rekor: *no-log, ctlog: *no-sct}}]}]}
    images: {by-a-and-b: pass, by-a: ".entries[1].keys"}
  nested:
    verifyImages: {attestors: [{entries: [*a, {attestor: {count: 1, entries: [*c, *b]}}]}]}
    images: {by-a-and-b: pass, by-a: ".attestors[0].entries[1].attestor.entries[0].keys"}
  second-entry:
    verifyImages: [{attestors: *by-a}, {attestors: [{entries: [*b]}]}]
    images: {by-a-and-b: pass, by-a: no matching signatures}
    differences: {by-a: What the cache of images holds}
  annotations:
    verifyImages: {attestors: [{entries: [{<<: *a, annotations: {team: shop}}]}]}
    images: {by-a: pass, by-a-and-b: no signature matched the required annotations}
  repository:
    verifyImages: {repository: $REGISTRY/signatures, attestors: *by-a}
    images: {signed-elsewhere: pass, by-a: no signatures found}
  legacy-referrer:
    verifyImages: {cosignOCI11: true, attestors: *by-a}
    images: {front/referred: pass, front/by-a: pass, front/by-b: invalid signature}
  variables:
    rule:
      context: [{name: key, variable: {value: $KEY_A}}]
      verifyImages: [{imageReferences: ["*"], attestors: [{entries: [{keys: {publicKeys: "{{ key }}", rekor: *no-log, ctlog: *no-sct}}]}]}]
    images: {by-a: pass, by-b: invalid signature}
  references:
    verifyImages: {imageReferences: ["*/by-?:*", "*/unsigned*"], skipImageReferences: ["*/unsigned:v1"], attestors: *by-a}
    images: {by-a: pass, by-b: invalid signature, unsigned: pass, index: pass}
    differences: {unsigned: A skipped image in `kyverno.io/verify-images`}
  pin-only:
    verifyImages: {required: false}
    images: {unsigned: pass, missing: failed to update digest}
  required-without-attestors:
    verifyImages: {}
    images: {unsigned: unverified image}
  digest-not-pinned:
    verifyImages: {mutateDigest: false, attestors: *by-a}
    images: {by-a: "missing digest for $REGISTRY/by-a:v1"}
  not-required:
    verifyImages: {mutateDigest: false, verifyDigest: false, required: false, attestors: *by-a}
    images: {by-a: pass, by-b: invalid signature}
  logged-key:
    verifyImages: {attestors: [{entries: [{keys: {publicKeys: $KEY_A, rekor: *log}}]}]}
    images: {logged: pass, logged-without-receipt: pass, by-a: signature not found in transparency log}
  other-log:
    verifyImages: {attestors: [{entries: [{keys: {publicKeys: $KEY_A, rekor: {url: $SIGSTORE, pubkey: $KEY_B}}}]}]}
    images: {logged: rekor log public key not found}
  old-form:
    verifyImages: {image: "*", key: $KEY_A}
    images: {logged: pass, by-b: invalid signature}

certificates:
  certificate:
    verifyImages: {attestors: [{entries: [{certificates: {cert: $COMPANY_SIGNER, rekor: *no-log, ctlog: *no-sct}}]}]}
    images: {company: pass, by-a: pass, by-b: invalid signature}
  certificate-and-chain:
    verifyImages: {attestors: [{entries: [{certificates: {cert: $COMPANY_SIGNER, certChain: $COMPANY_CHAIN, rekor: *no-log, ctlog: *no-sct}}]}]}
    images: {company: pass}
    differences: {company: *waived}
  certificate-of-another-chain:
    verifyImages: {attestors: [{entries: [{certificates: {cert: $COMPANY_SIGNER, certChain: $FULCIO, rekor: *no-log, ctlog: *no-sct}}]}]}
    images: {company: unknown authority}
  chain:
    verifyImages: {attestors: [{entries: [{certificates: {certChain: $COMPANY_ROOT, rekor: *no-log, ctlog: *no-sct}}]}]}
    images: {company: pass, by-a: no certificate found on signature, keyless: the certificate is valid from}
  keyless:
    verifyImages: {attestors: *workflow}
    images:
      keyless: pass
      keyless-other: "subject mismatch: expected $SUBJECT, received https://git.test/other"
      keyless-without-subject: subject mismatch
      keyless-without-sct: does not include required embedded SCT
      logged: no certificate found on signature
    differences: {keyless-without-subject: A certificate without a subject}
  keyless-patterns:
    verifyImages:
      attestors:
        - entries:
            - keyless:
                subject: nobody
                subjectRegExp: git\.test/shop/
                issuer: https://*.git.test
                issuerRegExp: ^https
                additionalExtensions: {githubWorkflowRepository: shop/*, 1.3.6.1.4.1.57264.1.6: refs/heads/main}
                rekor: *log
    images: {keyless: pass, keyless-other: subject mismatch}
  other-issuer:
    verifyImages: {attestors: [{entries: [{keyless: {subject: "*", issuer: "https://other.test", rekor: *log}}]}]}
    images: {keyless: "issuer mismatch: expected https://other.test, received $ISSUER"}
  other-extension:
    verifyImages: {attestors: [{entries: [{keyless: {additionalExtensions: {githubWorkflowRef: refs/tags/*}, rekor: *log}}]}]}
    images: {keyless: "extension mismatch: expected refs/tags/* for key githubWorkflowRef, received refs/heads/main"}
  keys-given-inline:
    verifyImages:
      attestors: [{entries: [{keyless: {subject: $SUBJECT, roots: $FULCIO, rekor: {url: $SIGSTORE, pubkey: $REKOR_KEY}, ctlog: {pubkey: $SCT_KEY}}}]}]
    images: {keyless: pass}
  other-roots:
    verifyImages: {attestors: [{entries: [{keyless: {roots: $COMPANY_CHAIN, rekor: *log}}]}]}
    images: {keyless: unknown authority}
  other-sct-key:
    verifyImages: {attestors: [{entries: [{keyless: {rekor: *log, ctlog: {pubkey: $KEY_A}}}]}]}
    images: {keyless: ctfe public key not found}
  timestamp-in-place-of-the-log:
    verifyImages: {attestors: [{entries: [{keyless: {rekor: {url: $SIGSTORE, ignoreTlog: true}, ctlog: {tsaCertChain: $TSA_CHAIN}}}]}]}
    images: {keyless: pass, keyless-other: the certificate is valid from}
  other-timestamp-authority:
    verifyImages: {attestors: [{entries: [{keyless: {rekor: *log, ctlog: {tsaCertChain: $COMPANY_CHAIN}}}]}]}
    images: {keyless: unable to verify RFC3161 timestamp}
  old-keyless-form:
    verifyImages: {image: "*", subject: $SUBJECT, issuer: $ISSUER}
    images: {keyless: pass, keyless-other: subject mismatch}

attestations:
  conditions:
    verifyImages: {attestations: [{type: *scan, attestors: *by-a, conditions: *clean}]}
    images:
      scanned: pass
      scanned-twice: "and predicate https://example.test/scan/v1: it has critical findings"
      unsigned: "verifiedCount: 0, requiredCount: 1, error: .attestations[0].attestors[0].entries[0].keys: no matching attestations: "
  other-type:
    verifyImages: {attestations: [{predicateType: "https://example.test/sbom", attestors: *by-a}]}
    images: {scanned: attestions not found for predicate type https://example.test/sbom}
  missing-field:
    verifyImages: {attestations: [{type: *scan, attestors: *by-a, conditions: [{all: [{key: "{{ nothing.here }}", operator: Equals, value: 0}]}]}]}
    images: {scanned: failed to check attestations}
  image-variable:
    verifyImages:
      attestations:
        - type: *scan
          attestors: *by-a
          conditions: [{all: [{key: "{{ image.path }} {{ scanner.name }}", operator: Equals, value: scanned trivy}]}]
    images: {scanned: pass, scanned-twice: attestation checks failed}
  signature-too:
    verifyImages: {attestors: *by-a, attestations: [{type: *scan, attestors: *by-a}]}
    images: {scanned: no signatures found}
  named:
    verifyImages:
      attestations: [{name: scan, type: *scan, attestors: *by-a}]
      validate: {message: "{{ scan.critical }} findings", deny: {conditions: {any: [{key: "{{ scan.critical }}", operator: GreaterThan, value: 0}]}}}
    images: {scanned: pass, scanned-twice: "validation in verifyImages failed: 3 findings"}
    differences: {scanned: An attestation's name in `validate.message`}
  named-by-type:
    verifyImages:
      attestations: [{name: scan, type: *scan, attestors: *by-a}]
      validate: {deny: {conditions: {any: [{key: "{{ scan.critical }}", operator: GreaterThan, value: 0}]}}}
    images: {scanned: pass, scanned-twice: "validation in verifyImages failed"}
    differences: {scanned: *strangers}
  keyless-attestation:
    verifyImages: {attestations: [{type: *scan, attestors: *workflow, conditions: *clean}]}
    images: {scanned-keyless: pass, scanned: no certificate found}
    differences: {scanned-keyless: *strangers}
  nested-attestor:
    verifyImages: {attestations: [{type: *scan, attestors: [{entries: [{attestor: {entries: [*a]}}]}]}]}
    images: {scanned: pass, scanned-keyless: no matching attestations}
    differences: {scanned: &nested A nested attestor of an attestation, scanned-keyless: *nested}
  any-signer:
    verifyImages: {attestations: [{type: *scan}]}
    images: {scanned-keyless: pass, scanned: no certificate found}
  cel-attestation:
    policy:
      attestors: *key-a
      attestations: [{name: scan, intoto: {type: *scan}}]
      validations:
        - *scanned
        - {expression: "images.containers.all(i, extractPayload(i, attestations.scan).predicate.critical == 0)", message: not clean}
    images: {scanned: pass, scanned-twice: pass, bundle-scanned: pass, unsigned: not scanned}
    differences: {scanned: *waived, scanned-twice: *waived}

bundles:
  bundle-key:
    verifyImages: {type: SigstoreBundle, attestors: *by-a}
    images:
      bundle: pass
      front/bundle: pass
      bundle-scanned: pass
      front/bundle-scanned: pass
      unsigned: "sigstore bundle verification failed: no matching signatures found"
      by-a: "which needs type: Cosign"
    differences: {bundle: *fallback, bundle-scanned: *fallback}
  bundle-other-key:
    verifyImages: {type: SigstoreBundle, attestors: [{entries: [*b]}]}
    images: {front/bundle: no matching signatures found}
  bundle-annotations:
    verifyImages: {type: SigstoreBundle, attestors: [{entries: [{<<: *a, annotations: {team: shop}}]}]}
    images: {front/bundle: pass, front/bundle-logged: no signature matched the required annotations}
    differences: {front/bundle-logged: *ignored}
  bundle-log:
    verifyImages: {type: SigstoreBundle, attestors: [{entries: [{keys: {publicKeys: $KEY_A, rekor: {url: $SIGSTORE, pubkey: $REKOR_KEY}}}]}]}
    images: {front/bundle-logged: pass, front/bundle: no entry of a trusted log}
  bundle-keyless:
    verifyImages: {type: SigstoreBundle, attestors: *workflow}
    images: {front/bundle-keyless: pass, front/bundle-without-sct: does not include required embedded SCT, front/bundle-logged: no certificate found}
    differences: {front/bundle-without-sct: *ignored}
  bundle-timestamp:
    verifyImages:
      type: SigstoreBundle
      attestors: [{entries: [{keyless: {subject: $SUBJECT, issuer: $ISSUER, rekor: {url: $SIGSTORE, ignoreTlog: true}}}]}]
    images: {front/bundle-timestamped: pass, front/bundle-keyless: no trusted timestamp}
  bundle-wildcard:
    verifyImages: {type: SigstoreBundle, attestors: [{entries: [{keyless: {subject: "*", issuer: $ISSUER, rekor: *log}}]}]}
    images: {front/bundle-keyless: subject mismatch}
  bundle-without-issuer:
    verifyImages: {type: SigstoreBundle, attestors: [{entries: [{keyless: {subject: $SUBJECT, rekor: *log}}]}]}
    images: {front/bundle-keyless: needs both a subject and an issuer}
  bundle-extension:
    verifyImages:
      type: SigstoreBundle
      attestors: [{entries: [{keyless: {subject: $SUBJECT, issuer: $ISSUER, rekor: *log, additionalExtensions: {githubWorkflowRef: other}}}]}]
    images: {front/bundle-keyless: extension mismatch}
    differences: {front/bundle-keyless: *ignored}
  bundle-roots:
    verifyImages: {type: SigstoreBundle, attestors: [{entries: [{keyless: {subject: $SUBJECT, issuer: $ISSUER, rekor: *log, roots: $COMPANY_CHAIN}}]}]}
    images: {front/bundle-keyless: unknown authority}
    differences: {front/bundle-keyless: *ignored}
  bundle-repository:
    verifyImages: {type: SigstoreBundle, repository: $REGISTRY/signatures, attestors: *by-a}
    images: {front/bundle: no matching signatures found}
    differences: {front/bundle: *ignored}
  bundle-attestation:
    verifyImages: {type: SigstoreBundle, attestations: [{type: *scan, attestors: *by-a, conditions: *clean}]}
    images: {front/bundle-scanned: pass, front/bundle: attestions not found}
  cel-key:
    policy: {attestors: *key-a, validations: *signed}
    images: {by-a: pass, bundle: pass, bundle-scanned: pass, unsigned: "Policy cel-key failed: not signed", missing: does not have a digest}
  cel-key-expression:
    policy:
      variables: [{name: key, expression: '"""$KEY_A"""'}]
      attestors: [{name: x, cosign: {key: {expression: variables.key}, annotations: {team: shop}, ctlog: *unlogged}}]
      validations: *signed
    images: {by-a: pass, bundle-logged: required annotations}
    differences: {by-a: "`annotations` in an ImageValidatingPolicy"}
  cel-keyless:
    policy: {attestors: [{name: x, cosign: {keyless: {identities: *identity}, tuf: *tuf, ctlog: *log}}], validations: *signed}
    images: {keyless: pass, bundle-keyless: pass, bundle-without-sct: not signed}
  cel-two-identities:
    policy:
      attestors:
        - name: x
          cosign:
            keyless: {identities: [{subject: other, issuer: $ISSUER}, {subjectRegExp: /shop/, issuerRegExp: git}]}
            trustedRoot: {value: $TRUSTED_ROOT}
            tuf: *tuf
            ctlog: *log
      validations: *signed
    images: {keyless: pass, bundle-keyless: pass}
    differences: {bundle-keyless: *ignored}
  cel-extension:
    policy:
      attestors: [{name: x, cosign: {keyless: {identities: *identity, additionalExtensions: {githubWorkflowRef: other}}, tuf: *tuf, ctlog: *log}}]
      validations: *signed
    images: {keyless: extension mismatch}
    differences: {keyless: *ignored}
  cel-subject-expression:
    policy:
      attestors:
        - name: x
          cosign:
            keyless: {identities: [{issuer: $ISSUER, subjectExpression: "'https://git.test/' + object.metadata.namespace"}]}
            tuf: *tuf
            ctlog: *log
      validations: *signed
    images: {keyless: "subject mismatch: expected https://git.test/shop,"}
    differences: {keyless: *ignored}
  cel-references:
    policy: {matchImageReferences: [{glob: "*/by-{a,c}*"}, {expression: "ref.contains('/unsig')"}], attestors: *key-a, validations: *signed}
    images: {by-a: pass, unsigned: not signed, keyless: pass}
  cel-reference-with-a-tag:
    policy: {matchImageReferences: [{glob: "*:v1"}], attestors: *key-a, validations: *signed}
    images: {by-a: pass, unsigned: not signed}
    differences: {unsigned: A glob that ends in a tag}
  cel-required:
    policy: {attestors: *key-a, validations: [{expression: "true"}]}
    images: {by-a: "is not verified: no policy performed a signature or attestation check on it"}
  cel-required-of-a-controller:
    kind: Deployment
    policy:
      matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}]}
      attestors: *key-a
      validations: [{expression: "true"}]
    images: {by-a: is not verified}
  cel-required-and-failed:
    policy: {attestors: *key-a, validations: [{expression: "images.containers.all(i, verifyImageSignatures(i, [attestors.x]) >= 0)"}]}
    images: {by-a: pass, unsigned: failed signature or attestation verification}
  cel-not-pinned:
    policy: {validationConfigurations: {mutateDigest: false}, attestors: *key-a, validations: *signed}
    images: {by-a: "image $REGISTRY/by-a:v1 does not have a digest"}

notary:
  notary:
    verifyImages: {type: Notary, attestors: *company}
    images:
      notary-jws: pass
      front/notary-cose: pass
      notary-jws-rsa: pass
      notary-cose: pass
      notary-cose-rsa: pass
      notary-expired: digital signature has expired
      notary-borrowed: content descriptor mismatch
      notary-stranger: signature is not produced by a trusted signer
      notary-timestamped: the certificate is valid from
      unsigned: no signature is associated with
  notary-attestation:
    verifyImages: {type: Notary, attestations: [{type: scan/example, attestors: *company, conditions: *clean}]}
    images: {notary-scanned: pass, notary-unsigned-scan: no signature is associated with, notary-jws: attestions not found}
  cel-notary:
    policy: {attestors: &notary [{name: x, notary: {certs: {value: $COMPANY_ROOT}}}], validations: *signed}
    images: {notary-jws: pass, notary-cose-rsa: pass, notary-stranger: not signed}
  cel-notary-timestamp:
    policy: {attestors: [{name: x, notary: {certs: {value: $COMPANY_ROOT}, tsaCerts: {value: $TSA_ROOT}}}], validations: *signed}
    images: {notary-timestamped: pass, notary-jws: no timestamp countersignature}
  cel-referrer:
    policy:
      attestors: *notary
      attestations: &referrer [{name: scan, referrer: {type: scan/example}}]
      validations: [*scanned, &payload {expression: "images.containers.all(i, extractPayload(i, attestations.scan).critical == 0)"}]
    images: {notary-scanned: pass, notary-unsigned-scan: not scanned}
  cel-payload-before-verification:
    policy: {attestors: *notary, attestations: *referrer, validationConfigurations: {required: false}, validations: [*payload]}
    images: {notary-unsigned-scan: "error: failed to evaluate policy: "}
    differences: {notary-unsigned-scan: The payload of a referrer}

metadata:
  image-registry:
    rule:
      context: [{name: data, imageRegistry: {reference: "{{ request.object.spec.containers[0].image }}"}}]
      validate:
        message: >-
          {{ data.registry }} {{ data.repository }} {{ data.identifier }} {{ data.configData.config.User }}
          {{ length(data.manifest.layers) }} {{ data.manifestList == null }} {{ data.resolvedImage }}
        deny: {}
    images:
      unsigned: "$REGISTRY unsigned v1 1000 1 true $REGISTRY/unsigned@sha256:"
      index: "$REGISTRY index v1 1000 1 false $REGISTRY/index@sha256:"
  image-registry-path:
    rule:
      context: [{name: user, imageRegistry: {reference: "{{ request.object.spec.containers[0].image }}", jmesPath: configData.config.User}}]
      validate: {deny: {conditions: {all: [{key: "{{ user }}", operator: NotEquals, value: "1000"}]}}}
    images: {unsigned: pass, index: pass, missing: failed to fetch image descriptor}
    differences: {index: *platform}
  cel-metadata:
    policy:
      attestors: *key-a
      validationConfigurations: {mutateDigest: false, verifyDigest: false, required: false}
      variables:
        - {name: data, expression: "image.GetMetadata(object.spec.containers[0].image)"}
        - {name: named, expression: "getImageData(object.spec.containers[0].image)"}
      validations:
        - expression: variables.data.config.config.User == '1000' && variables.data.manifest.layers[0].size == 5.0
        - expression: variables.data.resolvedImage == variables.data.image + '@' + variables.data.digest && variables.data.tag == 'v1'
        - expression: has(variables.data.imageIndex) == (variables.data.repository == 'index')
        - expression: variables.named.Digest == variables.data.digest && variables.named.ConfigData.Architecture == 'amd64'
        - expression: variables.named.ConfigData.Config.WorkingDir == '' && 'org.example.word' in variables.named.ConfigData.Config.Labels
    images: {unsigned: pass, index: pass}
    differences: {index: *platform}
