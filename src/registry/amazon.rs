//! usher's identity at AWS, the password that ECR gives for it, and keys in AWS KMS.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Method;
use serde_json::{Value, json};
use usher_images::{Hash, PublicKey};

use super::keychain::Login;
use super::kms::hash_in;
use super::{Fault, Inquiry, Result, parse_url, read_token_file, text_at, variable};
use crate::cluster::http::{HttpRequest, Origin};
use crate::cluster::memo::{Fetched, Key};

const INSTANCE_METADATA: &str = "http://169.254.169.254";
/// Temporary credentials last a quarter of an hour at least.
const LIFETIME: Duration = Duration::from_mins(4);

/// The region of a host such as `123456789012.dkr.ecr.eu-west-1.amazonaws.com`.
pub fn region_of(host: &str) -> Option<&str> {
    let labels = Vec::from_iter(host.split('.'));
    let ([account, "dkr", "ecr" | "ecr-fips", region, "amazonaws", "com"]
    | [account, "dkr", "ecr", region, "amazonaws", "com", "cn"]
    | [account, "dkr-ecr" | "dkr-ecr-fips", region, "on", "aws"]) = labels[..]
    else {
        return None;
    };
    let is_account = account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    (is_account && is_region(region)).then_some(region)
}

/// Such as `us-gov-west-1`. Another label could name a host under `amazonaws.com` that anyone can rent.
fn is_region(text: &str) -> bool {
    let is_word =
        |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_lowercase());
    let parts = Vec::from_iter(text.split('-'));
    matches!(&parts[..], [words @ .., number] if words.len() >= 2 && words.iter().all(is_word) && number.parse::<u8>().is_ok())
}

fn own_region() -> Option<String> {
    variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"))
}

/// That of the environment, or else the usual one, for which `origin` holds.
fn endpoint(service: &str, host: &str, region: &str, origin: Origin) -> (Origin, String) {
    let given =
        variable(&format!("AWS_ENDPOINT_URL_{service}")).or_else(|| variable("AWS_ENDPOINT_URL"));
    let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
    given.map_or_else(
        || (origin, format!("https://{host}.{region}.amazonaws.com{suffix}/")),
        |url| (Origin::Operator, url),
    )
}

fn failed(error: impl std::fmt::Display) -> Fault {
    Fault::Error(error.to_string())
}

impl Inquiry<'_> {
    pub(super) async fn ecr_login(&self, host: &str) -> Result<Option<Login>> {
        let Some(region) = region_of(host) else { return Ok(None) };
        let Some(credentials) = self.aws_credentials(region).await? else { return Ok(None) };
        let endpoint = endpoint("ECR", "api.ecr", region, Origin::Untrusted);
        let action = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken";
        let answer = self
            .fetch_json(signed(credentials, ["ecr", region, action], endpoint, &json!({}))?)
            .await?;
        let pair =
            BASE64_STANDARD.decode(text_at(&answer, "/authorizationData/0/authorizationToken")?);
        let pair = String::from_utf8(pair.map_err(failed)?).map_err(failed)?;
        Ok(pair.split_once(':').map(|(username, password)| Login::password(username, password)))
    }

    /// `reference` is what follows `awskms://`: perhaps an endpoint, a slash, and an ID, alias or ARN.
    pub(super) async fn aws_key(&self, reference: &str) -> Result<(PublicKey, Option<Hash>)> {
        let (host, id) =
            reference.split_once('/').ok_or_else(|| failed("expected awskms://[ENDPOINT]/KEY"))?;
        let of_arn =
            id.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2)).map(str::to_owned);
        let region = of_arn.or_else(own_region).filter(|region| is_region(region));
        let region =
            &region.ok_or_else(|| failed("neither the ARN nor AWS_REGION names a region"))?;
        let endpoint = match host {
            "" => endpoint("KMS", "kms", region, Origin::Policy),
            _ => (Origin::Policy, format!("https://{host}/")),
        };
        self.registries.http.check_allowed(endpoint.0, &parse_url(&endpoint.1)?).map_err(failed)?;
        let credentials = self
            .aws_credentials(region)
            .await?
            .ok_or_else(|| failed("usher has no identity at AWS"))?;
        let request = signed(
            credentials,
            ["kms", region, "TrentService.GetPublicKey"],
            endpoint,
            &json!({"KeyId": id}),
        )?;
        let answer = self.fetch_json(request).await?;
        let der = BASE64_STANDARD.decode(text_at(&answer, "/PublicKey")?).map_err(failed)?;
        Ok((
            PublicKey::from_der(&der)?,
            text_at(&answer, "/SigningAlgorithms/0").ok().and_then(hash_in),
        ))
    }

    /// From the environment, IAM roles for service accounts, EKS Pod Identity, or the node.
    async fn aws_credentials(&self, region: &str) -> Result<Option<Credentials>> {
        if let (Some(id), Some(secret)) =
            (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"))
        {
            return Ok(Some(Credentials::new(
                id,
                secret,
                variable("AWS_SESSION_TOKEN"),
                None,
                "usher",
            )));
        }
        let fetch = async {
            let found = match (
                variable("AWS_ROLE_ARN"),
                variable("AWS_WEB_IDENTITY_TOKEN_FILE"),
                variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"),
            ) {
                (Some(role), Some(file), _) => self.assume_role(&role, &file, region).await?,
                (.., Some(url)) => self.container_credentials(&url).await?,
                _ => self.instance_credentials().await?,
            };
            Ok(Fetched::new(found.to_string(), LIFETIME, 2048))
        };
        let found = self
            .registries
            .texts
            .get_or_fetch(Key::of(&[b"aws"]), Duration::MAX, Box::pin(fetch))
            .await?;
        let found: Value = serde_json::from_str(&found.value).map_err(failed)?;
        if found.is_null() {
            return Ok(None);
        }
        let [id, secret, token] =
            ["/AccessKeyId", "/SecretAccessKey", "/Token"].map(|at| text_at(&found, at));
        Ok(Some(Credentials::new(id?, secret?, Some(token?.to_owned()), None, "usher")))
    }

    /// In the form in which the other sources give credentials.
    async fn assume_role(&self, role: &str, token_file: &str, region: &str) -> Result<Value> {
        let region = own_region().unwrap_or_else(|| region.to_owned());
        let (origin, url) = endpoint("STS", "sts", &region, Origin::Untrusted);
        let session = variable("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| "usher".to_owned());
        let token = read_token_file(token_file).await?;
        let fields = [
            ("Action", "AssumeRoleWithWebIdentity"),
            ("Version", "2011-06-15"),
            ("RoleArn", role),
            ("RoleSessionName", &session),
            ("WebIdentityToken", &token),
        ];
        let answer = self.fetch(HttpRequest::post_form(origin, parse_url(&url)?, &fields)).await?;
        let answer =
            roxmltree::Document::parse(str::from_utf8(&answer).map_err(failed)?).map_err(failed)?;
        let text =
            |name: &str| answer.descendants().find(|node| node.tag_name().name() == name)?.text();
        Ok(
            json!({"AccessKeyId": text("AccessKeyId"), "SecretAccessKey": text("SecretAccessKey"), "Token": text("SessionToken")}),
        )
    }

    async fn container_credentials(&self, url: &str) -> Result<Value> {
        let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
            Some(file) => Some(read_token_file(&file).await?),
            None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
        };
        let request = HttpRequest::get(Origin::Operator, parse_url(url)?);
        self.fetch_json(token.iter().fold(request, |it, token| it.with("authorization", token)))
            .await
    }

    /// Null unless the operator has named the instance metadata service.
    async fn instance_credentials(&self) -> Result<Value> {
        let (origin, base) = match variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
            Some(base) => (Origin::Operator, base),
            None => (Origin::Policy, INSTANCE_METADATA.to_owned()),
        };
        let request = |path: &str| {
            let url = parse_url(&format!("{}/latest/{path}", base.trim_end_matches('/')))?;
            Result::<_>::Ok(HttpRequest::get(origin, url))
        };
        let session = HttpRequest { method: Method::PUT, ..request("api/token")? };
        if self.registries.http.check_allowed(origin, &session.url).is_err() {
            return Ok(Value::Null);
        }
        let token = self.fetch(session.with("x-aws-ec2-metadata-token-ttl-seconds", "60")).await?;
        let token = &*String::from_utf8_lossy(&token);
        let of_role = |role: &str| {
            let request = request(&format!("meta-data/iam/security-credentials/{role}"));
            request.map(|request| request.with("x-aws-ec2-metadata-token", token))
        };
        let role = self.fetch(of_role("")?).await?;
        self.fetch_json(of_role(String::from_utf8_lossy(&role).trim())?).await
    }
}

/// A call in AWS's JSON protocol, with a signature of version 4.
fn signed(
    credentials: Credentials,
    [service, region, action]: [&str; 3],
    (origin, url): (Origin, String),
    body: &Value,
) -> Result<HttpRequest> {
    let request =
        HttpRequest::post(origin, parse_url(&url)?, "application/x-amz-json-1.1", body.to_string());
    let request = request.with("x-amz-target", action);
    let identity = credentials.into();
    let parameters = SigningParams::builder().identity(&identity).region(region).name(service);
    let parameters =
        parameters.time(SystemTime::now()).settings(SigningSettings::default()).build();
    let headers = request
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()));
    let signable = SignableRequest::new(
        "POST",
        request.url.as_str(),
        headers,
        SignableBody::Bytes(&request.body),
    );
    let signed =
        sign(signable.map_err(failed)?, &parameters.map_err(failed)?.into()).map_err(failed)?;
    Ok(signed.output().headers().fold(request, |request, (name, value)| request.with(name, value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_of_ecr_has_a_region() {
        assert_eq!(region_of("123456789012.dkr.ecr.eu-west-1.amazonaws.com"), Some("eu-west-1"));
        assert_eq!(region_of("123456789012.dkr-ecr.us-gov-west-1.on.aws"), Some("us-gov-west-1"));
        for host in [
            "123456789012.dkr.ecr.eu-west-1.amazonaws.com.other.test",
            "123456789012.dkr.ecr.s3.amazonaws.com",
            "123456789012.dkr.ecr.s3-eu-west-1.amazonaws.com",
            "123456789012.dkr.ecr.eu-west-1.amazonaws.com:8443",
            "x.dkr.ecr.eu-west-1.amazonaws.com",
        ] {
            assert_eq!(region_of(host), None, "{host}");
        }
    }
}
