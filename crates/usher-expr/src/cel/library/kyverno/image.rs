//! Image references, and the functions that read a registry. The dialect answers the latter.

use usher_core::json::Json;

use crate::cel::library::Function;
use crate::cel::library::arguments::{receiver, texts};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::image::Reference;

const IMAGE: &str = "kyverno.image";
const PART: &[&str] = &["kyverno.image . -> string"];

pub const FUNCTIONS: &[Function] = &[
    Function::new("parseImageReference", &["string -> kyverno.image"], |site, arguments| {
        let [text] = texts(arguments)?;
        site.work(text.len())?;
        Reference::parse(text)
            .ok_or_else(|| site.fail(format_args!("could not parse reference: {text}")))?;
        Ok(Value::tagged(site.arena(), IMAGE, Value::String(text)))
    })
    .also("image"),
    Function::new("isImage", &["string -> bool"], |site, arguments| {
        let [text] = texts(arguments)?;
        site.work(text.len()).map(|()| Value::Bool(Reference::parse(text).is_some()))
    }),
    Function::new("containsDigest", &["kyverno.image . -> bool"], |site, arguments| {
        Ok(Value::Bool(!reference(site, arguments)?.digest.is_empty()))
    }),
    Function::new("registry", PART, |site, arguments| {
        Ok(Value::String(reference(site, arguments)?.registry))
    }),
    Function::new("repository", PART, |site, arguments| {
        site.string(&reference(site, arguments)?.path())
    }),
    Function::new("tag", PART, |site, arguments| {
        Ok(Value::String(reference(site, arguments)?.tag))
    }),
    Function::new("digest", PART, |site, arguments| {
        Ok(Value::String(reference(site, arguments)?.digest))
    }),
    Function::new("identifier", PART, |site, arguments| {
        Ok(Value::String(reference(site, arguments)?.identifier()))
    }),
    Function::new("image.GetMetadata", &["dyn -> dyn"], |site, arguments| {
        let [image] = texts(arguments)?;
        decoded_answer(site, ImageCall::Metadata(image))
    })
    .also("image.getMetadata"),
    Function::new("getImageData", &["string -> dyn"], |site, arguments| {
        let [image] = texts(arguments)?;
        answer(site, ImageCall::Data(image)).map(Value::from)
    }),
    Function::new("verifyImageSignatures", &["string list<dyn> -> int"], |site, arguments| {
        let [Value::String(image), attestors] = arguments else { return Err(Error::NoOverload) };
        let attestors = site.json(*attestors)?.items();
        answer(site, ImageCall::Verify { image, attestation: None, attestors }).map(Value::from)
    }),
    Function::new(
        "verifyAttestationSignatures",
        &["string string list<dyn> -> int"],
        |site, arguments| {
            let [Value::String(image), Value::String(attestation), attestors] = arguments else {
                return Err(Error::NoOverload);
            };
            let attestors = site.json(*attestors)?.items();
            answer(site, ImageCall::Verify { image, attestation: Some(attestation), attestors })
                .map(Value::from)
        },
    ),
    Function::new("extractPayload", &["string string -> dyn"], |site, arguments| {
        let [image, attestation] = texts(arguments)?;
        decoded_answer(site, ImageCall::Payload { image, attestation })
    }),
];

/// The functions that only an ImageValidatingPolicy has.
pub const OF_IMAGE_POLICIES: [&str; 4] =
    ["getImageData", "verifyImageSignatures", "verifyAttestationSignatures", "extractPayload"];

/// A call of a function that reads a registry.
#[derive(Clone, Copy)]
pub enum ImageCall<'a> {
    /// `image.GetMetadata`
    Metadata(&'a str),
    /// `getImageData`
    Data(&'a str),
    /// `verifyImageSignatures` or `verifyAttestationSignatures`
    Verify {
        /// The reference.
        image: &'a str,
        /// The name of the attestation, if it is one.
        attestation: Option<&'a str>,
        /// Values of the variable `attestors`.
        attestors: &'a [Json<'a>],
    },
    /// `extractPayload`
    Payload {
        /// The reference.
        image: &'a str,
        /// The name of the attestation.
        attestation: &'a str,
    },
}

fn answer<'a>(site: &CallSite<'_, 'a>, call: ImageCall<'a>) -> Result<Json<'a>, Error<'a>> {
    site.activation.image(call)
}

/// A statement may be large, so its copy costs the request's budget, and not the expression's.
fn decoded_answer<'a>(site: &CallSite<'_, 'a>, call: ImageCall<'a>) -> Evaluated<'a> {
    let answer = answer(site, call)?;
    site.cx.budget.charge_for(answer)?;
    Ok(super::with_doubles(site.arena(), answer).into())
}

fn reference<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
) -> Result<Reference<'a>, Error<'a>> {
    let [text] = texts(&[receiver(IMAGE, arguments)?.0])?;
    site.work(text.len()).and_then(|()| Reference::parse(text).ok_or(Error::NoOverload))
}
