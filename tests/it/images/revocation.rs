//! A certificate of a Notation signature that names a revocation list.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rcgen::{
    CertificateRevocationListParams, CrlDistributionPoint, KeyIdMethod, RevokedCertParams,
};

use super::*;
use crate::support::images::World;
use crate::support::images::authority::{Authority, DAY, signer};
use crate::support::images::notation::{SIGNATURE, Signing};
use crate::support::stand_in::{Transport, respond};

fn list(authority: &Authority, revoked: u64, next_update: SystemTime) -> Vec<u8> {
    let long_ago = (SystemTime::now() - 2 * DAY).into();
    let revoked = RevokedCertParams {
        serial_number: revoked.into(),
        revocation_time: long_ago,
        reason_code: None,
        invalidity_date: None,
    };
    let params = CertificateRevocationListParams {
        this_update: long_ago,
        next_update: next_update.into(),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![revoked],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    params.signed_by(&authority.issuer).unwrap().der().to_vec()
}

#[tokio::test]
async fn only_a_current_list_of_the_issuer_counts() {
    let world = World::start().await;
    let served = Arc::new(Mutex::new(Vec::new()));
    let current = Arc::clone(&served);
    let lists = world
        .intercept(Transport::Plain, move |_| {
            Some(respond(200, &[], current.lock().unwrap().clone()))
        })
        .await;
    let mut params = signer("releases");
    params.serial_number = Some(7.into());
    params.crl_distribution_points =
        vec![CrlDistributionPoint { uris: vec![format!("{}/crl", lists.url)] }];
    let chain = world.company.issue(&params, &world.keys["a"]).pem() + &world.company.chain();
    let image = world.push("app").await;
    let (media_type, envelope) = Signing { chain, ..world.notation("a") }.jws(&image);
    world.registry.push_referrer("app", &image, [SIGNATURE, media_type], &envelope).await;

    let attestors = json!([{"entries": [{"certificates": {"cert": "$COMPANY_ROOT"}}]}]);
    let policy = [verifying("notary", &json!({"type": "Notary", "attestors": attestors}))];
    let now = SystemTime::now();
    for (list, expected) in [
        (list(&world.company, 8, now + DAY), "allowed"),
        (list(&world.company, 7, now + DAY), "is revoked"),
        (list(&world.company, 8, now - DAY), "is unknown"),
        (list(&Authority::new("company"), 8, now + DAY), "is unknown"),
    ] {
        *served.lock().unwrap() = list;
        let usher = world.usher(&policy).start().await;
        assert_has(&verdict(&usher, &[&world.tagged("app")]).await, expected);
    }
}
