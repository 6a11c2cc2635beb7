//! Workload identity and keys in a KMS. One proxy answers for every host, as the clouds' documents
//! say that they do.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::PublicKeyData;

use super::credentials::{basic, demand};
use super::*;
use crate::support::images::World;
use crate::support::images::sigstore::public_pem;
use crate::support::pki::Pki;
use crate::support::stand_in::{Asked, Response, StandIn, Transport, respond, respond_json};
use crate::support::usher::Launch;

const ECR: &str = "123456789012.dkr.ecr.eu-west-1.amazonaws.com";
const HOSTS: [&str; 11] = [
    ECR,
    "api.ecr.eu-west-1.amazonaws.com",
    "sts.eu-west-1.amazonaws.com",
    "kms.eu-west-1.amazonaws.com",
    "europe-docker.pkg.dev",
    "cloudkms.googleapis.com",
    "shop.azurecr.io",
    "login.microsoftonline.com",
    "shop.vault.azure.net",
    "ghcr.io",
    "other.test",
];
const VERSION: &str = "projects/p/locations/l/keyRings/r/cryptoKeys/k/cryptoKeyVersions/2";

/// The public key `a` in three forms.
#[derive(Clone)]
struct Key {
    pem: String,
    der: Vec<u8>,
    point: Vec<u8>,
}

fn ok(holds: bool, json: Value) -> Option<Response> {
    Some(respond_json(if holds { 200 } else { 403 }, &json))
}

/// It checks the form of the signature and its scope, and does not compute it.
fn is_signed(asked: &Asked, service: &str, target: &str) -> bool {
    let authorization = asked.header("authorization");
    authorization.starts_with("AWS4-HMAC-SHA256 Credential=ASIA1/")
        && authorization.contains(&format!(
            "/eu-west-1/{service}/aws4_request, SignedHeaders=content-type;host;x-amz-date"
        ))
        && asked.header("x-amz-security-token") == "session"
        && asked.header("x-amz-target").ends_with(target)
}

fn answer_for_cloud(asked: &Asked, key: &Key) -> Option<Response> {
    let is = |name: &str, value: &str| asked.parameter(name) == value;
    let bears = |token: &str| asked.header("authorization") == format!("Bearer {token}");
    match (asked.header("host"), &*asked.path) {
        (ECR, _) => demand(asked, &basic("AWS", "ecr"), "Basic realm=\"ecr\""),
        ("sts.eu-west-1.amazonaws.com", _) => {
            let holds = is("Action", "AssumeRoleWithWebIdentity")
                && is("WebIdentityToken", "jwt")
                && is("RoleArn", "arn:role");
            let xml = "<R xmlns='https://sts.amazonaws.com/doc/2011-06-15/'><Credentials><SessionToken>session</SessionToken>\
                <SecretAccessKey>secret</SecretAccessKey><AccessKeyId>ASIA1</AccessKeyId></Credentials></R>";
            Some(respond(if holds { 200 } else { 403 }, &[], xml))
        }
        ("api.ecr.eu-west-1.amazonaws.com", _) => ok(
            is_signed(asked, "ecr", ".GetAuthorizationToken"),
            json!({"authorizationData": [{"authorizationToken": BASE64_STANDARD.encode("AWS:ecr")}]}),
        ),
        ("kms.eu-west-1.amazonaws.com", _) => ok(
            is_signed(asked, "kms", "TrentService.GetPublicKey")
                && asked.json()["KeyId"] == "alias/signing",
            json!({"PublicKey": BASE64_STANDARD.encode(&key.der), "SigningAlgorithms": ["ECDSA_SHA_256"]}),
        ),
        ("europe-docker.pkg.dev", _) => {
            demand(asked, &basic("oauth2accesstoken", "google"), "Basic realm=\"g\"")
        }
        ("cloudkms.googleapis.com", path) if path.ends_with("/cryptoKeyVersions") => ok(
            bears("google") && is("filter", "state=ENABLED"),
            json!({"cryptoKeyVersions": [{"name": VERSION}]}),
        ),
        ("cloudkms.googleapis.com", path) => ok(
            bears("google") && path == format!("/v1/{VERSION}/publicKey"),
            json!({"pem": key.pem, "algorithm": "EC_SIGN_P256_SHA256"}),
        ),
        ("login.microsoftonline.com", path) => ok(
            path == "/tenant/oauth2/v2.0/token"
                && is("client_assertion", "jwt")
                && is("client_id", "client"),
            json!({"access_token": asked.parameter("scope"), "expires_in": 3599}),
        ),
        ("shop.azurecr.io", "/oauth2/exchange") => ok(
            is("access_token", "https://containerregistry.azure.net/.default")
                && is("service", "shop.azurecr.io"),
            json!({"refresh_token": "refresh"}),
        ),
        ("shop.azurecr.io", "/oauth2/token") => {
            ok(is("refresh_token", "refresh"), json!({"access_token": "acr"}))
        }
        ("shop.azurecr.io", _) => demand(
            asked,
            "Bearer acr",
            "Bearer realm=\"https://shop.azurecr.io/oauth2/token\",service=\"shop.azurecr.io\"",
        ),
        ("shop.vault.azure.net", path) => {
            let [x, y] =
                [&key.point[1..33], &key.point[33..]].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
            let holds = bears("https://vault.azure.net/.default") && path == "/keys/signing";
            ok(holds, json!({"key": {"kty": "EC", "crv": "P-256", "x": x, "y": y}}))
        }
        ("ghcr.io", _) => demand(asked, &basic("unset", "github"), "Basic realm=\"g\""),
        _ => demand(asked, "none", "Basic realm=\"other\""),
    }
}

/// What a node or a cluster serves without TLS.
fn answer_for_node(asked: &Asked, key: &Key) -> Option<Response> {
    let credentials =
        json!({"AccessKeyId": "ASIA1", "SecretAccessKey": "secret", "Token": "session"});
    let has_session = asked.header("x-aws-ec2-metadata-token") == "imds";
    match &*asked.path {
        "/v1/credentials" => ok(asked.header("authorization") == "jwt", credentials),
        "/latest/api/token" if asked.method == "PUT" => Some(respond(200, &[], "imds")),
        "/latest/meta-data/iam/security-credentials/" if has_session => {
            Some(respond(200, &[], "node"))
        }
        "/latest/meta-data/iam/security-credentials/node" => ok(has_session, credentials),
        "/computeMetadata/v1/instance/service-accounts/default/token" => ok(
            asked.header("metadata-flavor") == "Google",
            json!({"access_token": "google", "expires_in": 3599}),
        ),
        "/v1/transit/keys/signing" => ok(
            asked.header("x-vault-token") == "vault",
            json!({"data": {"latest_version": 2, "keys": {"1": {"public_key": "old"}, "2": {"public_key": key.pem}}}}),
        ),
        _ => ok(false, json!({})),
    }
}

struct Clouds {
    world: World,
    pki: Pki,
    proxy: StandIn,
    node: StandIn,
}

impl Clouds {
    async fn start() -> Self {
        let world = World::start().await;
        world.image("by-a").await;
        let pair = &world.keys["a"];
        let key = Key {
            pem: public_pem(pair),
            der: pair.subject_public_key_info(),
            point: pair.der_bytes().to_vec(),
        };
        let pki = Pki::generate_for_all(&HOSTS);
        let same = key.clone();
        let proxy = world
            .intercept(Transport::Tunnel(&pki), move |asked| answer_for_cloud(asked, &key))
            .await;
        let node =
            world.intercept(Transport::Plain, move |asked| answer_for_node(asked, &same)).await;
        Self { world, pki, proxy, node }
    }

    /// With no identity. The hosts are allowed, so that their names are not resolved.
    fn launch(&self, policy: Value, allowed: &[&str]) -> Launch {
        let launch =
            self.world.usher(&[policy]).file("ca.pem", &self.pki.ca).file("token", "jwt\n");
        let launch = launch.env("HTTPS_PROXY", &self.proxy.url).env("AWS_REGION", "eu-west-1");
        launch.args(["--registry-ca-file=ca.pem", "--allow-registry", &allowed.join(",")])
    }

    /// With a workload identity at each cloud.
    fn launch_with_identities(&self, policy: Value, allowed: &[&str]) -> Launch {
        let variables = [
            ("AWS_ROLE_ARN", "arn:role"),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
            ("GCE_METADATA_HOST", &self.node.address.to_string()),
            ("AZURE_CLIENT_ID", "client"),
            ("AZURE_TENANT_ID", "tenant"),
            ("AZURE_FEDERATED_TOKEN_FILE", "token"),
            ("GITHUB_TOKEN", "github"),
            ("VAULT_ADDR", &self.node.url),
            ("VAULT_TOKEN", "vault"),
        ];
        variables
            .iter()
            .fold(self.launch(policy, allowed), |launch, (name, value)| launch.env(name, value))
    }
}

#[tokio::test]
async fn each_cloud_gets_its_own_identity_and_no_other_host_does() {
    let clouds = Clouds::start().await;
    let registries = [ECR, "europe-docker.pkg.dev", "shop.azurecr.io", "ghcr.io"];
    let usher = clouds.launch_with_identities(signed_by_a(), &HOSTS).start().await;
    for host in registries {
        assert_eq!(verdict(&usher, &[&format!("{host}/by-a:v1")]).await, "allowed", "{host}");
    }
    clouds.proxy.take_seen();
    clouds.node.take_seen();
    assert_has(&verdict(&usher, &["other.test/by-a:v1"]).await, "authentication required");

    let confined = clouds.launch_with_identities(namespaced(signed_by_a()), &HOSTS).start().await;
    let without = clouds.launch(signed_by_a(), &HOSTS).start().await;
    for host in registries {
        for usher in [&confined, &without] {
            assert_ne!(verdict(usher, &[&format!("{host}/by-a:v1")]).await, "allowed", "{host}");
        }
    }
    let is_anonymous = |it: &Asked| it.header("authorization").is_empty() && it.body.is_empty();
    assert!(clouds.proxy.seen().iter().all(is_anonymous) && clouds.node.seen().is_empty());
}

#[tokio::test]
async fn credentials_for_aws_also_come_from_the_pod_identity_agent_and_the_node() {
    let clouds = Clouds::start().await;
    let node = &clouds.node.url;
    for variables in [
        &[
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*format!("{node}/v1/credentials")),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token"),
        ][..],
        &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", node)],
        &[
            ("AWS_ACCESS_KEY_ID", "ASIA1"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_SESSION_TOKEN", "session"),
        ],
    ] {
        let launch = clouds.launch(signed_by_a(), &HOSTS);
        let usher =
            variables.iter().fold(launch, |it, (name, value)| it.env(name, value)).start().await;
        assert_eq!(verdict(&usher, &[&format!("{ECR}/by-a:v1")]).await, "allowed", "{variables:?}");
    }
}

#[tokio::test]
async fn a_key_comes_from_each_kms_that_the_operator_allows() {
    let clouds = Clouds::start().await;
    let [by_a, by_b] = [&clouds.world.tagged("by-a"), &clouds.world.image("by-b").await];
    let identities = ["sts.eu-west-1.amazonaws.com"];
    for (key, service) in [
        ("awskms:///alias/signing", Some("kms.eu-west-1.amazonaws.com")),
        (
            "gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k",
            Some("cloudkms.googleapis.com"),
        ),
        (
            "gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k/versions/2",
            Some("cloudkms.googleapis.com"),
        ),
        ("azurekms://shop.vault.azure.net/signing", Some("shop.vault.azure.net")),
        ("hashivault://signing", None),
    ] {
        let policy = verifying("signed", &json!({"attestors": by_key(key)}));
        let launch = |policy: &Value| clouds.launch_with_identities(policy.clone(), &identities);
        let allowing = Vec::from_iter(
            service.map(|host| format!("--allow-namespaced-service=https://{host}")),
        );
        let usher = launch(&policy).args(&allowing).start().await;
        assert_eq!(verdict(&usher, &[by_a]).await, "allowed", "{key}");
        assert_has(&verdict(&usher, &[by_b]).await, "invalid signature");

        clouds.proxy.take_seen();
        let usher = launch(&namespaced(policy.clone())).args(&allowing).start().await;
        assert_has(&verdict(&usher, &[by_a]).await, "a namespaced policy may not use");
        if service.is_some() {
            assert_has(&verdict(&launch(&policy).start().await, &[by_a]).await, "--allow-service");
        }
        assert!(clouds.proxy.seen().is_empty());
    }
}
