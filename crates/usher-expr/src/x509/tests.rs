//! The `.json` files are what Go 1.26 makes of the `.pem` files, with the key as Kyverno shows it.

use pem::Pem;
use usher_core::json;

use super::*;

const CERTIFICATE: &str = include_str!("certificate.pem");
const REQUEST: &str = include_str!("request.pem");

#[test]
fn every_field_is_as_go_writes_it() {
    let arena = Arena::new();
    for (text, expected) in
        [(CERTIFICATE, include_str!("certificate.json")), (REQUEST, include_str!("request.json"))]
    {
        assert_eq!(decode(&arena, text).unwrap(), json::parse(&arena, expected).unwrap());
    }
}

/// This is why [`first_block`] is not a call to a PEM crate.
#[test]
fn the_block_is_the_one_that_go_reads_where_the_crates_read_another() {
    let block = |bytes: &str| pem::encode(&Pem::new("A", bytes));
    let of_pem = |text: &str| pem::parse(text).ok().map(Pem::into_contents);
    let of_x509_parser = |text: &str| {
        x509_parser::pem::parse_x509_pem(text.as_bytes()).ok().map(|(_, block)| block.contents)
    };
    let commented_out = format!("# {}{}", block("decoy"), block("real"));
    let badly_closed = block("decoy").replace("END A", "END B") + &block("real");
    for text in [&commented_out, &badly_closed] {
        assert_eq!(first_block(text).unwrap().1, b"real");
    }
    assert_eq!(of_pem(&commented_out).unwrap(), b"decoy");
    assert_eq!(of_x509_parser(&badly_closed).unwrap(), b"decoy");

    let folded_by_yaml = block("real").replace("\r\n", " ");
    assert!(first_block(&folded_by_yaml).is_none() && of_pem(&folded_by_yaml).is_some());
}

#[test]
fn no_part_of_a_name_can_hide_the_parts_after_it() {
    let mut bytes = pem::parse(REQUEST).unwrap().into_contents();
    // The SET around the country, which is the first part of the subject, becomes a SEQUENCE.
    let country = bytes.windows(5).position(|it| it == [6, 3, 0x55, 4, 6]).unwrap();
    bytes[country - 4] = 0x30;
    assert!(X509CertificationRequest::from_der(&bytes).is_ok());
    assert!(request(&bytes).is_none());
}
