//! The messages of a Policy's spec, with their types, defaults and rules, read from `policy.txt`.

#[cfg(test)]
mod conformance;
mod notation;

use std::sync::LazyLock;

use foldhash::HashMap;

pub const ROOT: &str = "Policy";

/// The names of Envoy's status codes. Any number is accepted too.
pub const STATUS_NAMES: &str = "Empty Continue OK Created Accepted NonAuthoritativeInformation \
    NoContent ResetContent PartialContent MultiStatus AlreadyReported IMUsed MultipleChoices \
    MovedPermanently Found SeeOther NotModified UseProxy TemporaryRedirect PermanentRedirect \
    BadRequest Unauthorized PaymentRequired Forbidden NotFound MethodNotAllowed NotAcceptable \
    ProxyAuthenticationRequired RequestTimeout Conflict Gone LengthRequired PreconditionFailed \
    PayloadTooLarge URITooLong UnsupportedMediaType RangeNotSatisfiable ExpectationFailed \
    MisdirectedRequest UnprocessableEntity Locked FailedDependency UpgradeRequired \
    PreconditionRequired TooManyRequests RequestHeaderFieldsTooLarge InternalServerError \
    NotImplemented BadGateway ServiceUnavailable GatewayTimeout HTTPVersionNotSupported \
    VariantAlsoNegotiates InsufficientStorage LoopDetected NotExtended \
    NetworkAuthenticationRequired";

/// The protobuf type of a field's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Bool,
    Float,
    /// With the least and the greatest value.
    Integer(i64, i64),
    Duration,
    String,
    /// A string that agents compile later.
    Regex,
    /// A string that Prometheus parses later.
    PromQl,
    Status,
    /// A map that may hold anything.
    Free,
    /// One of the `private.` messages, which `@type` names.
    Private,
    Message(&'static str),
}

/// Whether a field holds one value, a list or a map of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    One,
    List,
    Map,
}

/// A constraint that upstream's validator puts on a field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// With upstream's name for the rule.
    Required(&'static str),
    RequiredUnless(&'static str),
    Above(f64),
    AtLeast(f64),
    AtMost(f64),
    /// Words between bars.
    OneOf(&'static str),
}

/// A protobuf `oneof`.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub name: &'static str,
    pub required: bool,
}

/// One field of a message.
#[derive(Debug)]
pub struct Member {
    pub name: &'static str,
    pub of: Type,
    pub count: Count,
    /// The group of which only one member may be set.
    pub choice: Option<Choice>,
    pub default: Option<&'static str>,
    pub rules: Vec<Rule>,
    /// Whether the keys and the values of a map must not be empty.
    pub filled: bool,
    /// Whether rules apply inside.
    pub checked: bool,
}

static TEXT: LazyLock<String> =
    LazyLock::new(|| include_str!("policy.txt").replace("\n    |", "|").replace("\n  ", " "));
static MESSAGES: LazyLock<HashMap<&str, Vec<Member>>> = LazyLock::new(|| notation::read(&TEXT));

/// The fields of a message. There are none only for a name that no message has.
pub fn members(message: &str) -> &'static [Member] {
    MESSAGES.get(message).map_or(&[], Vec::as_slice)
}

/// `in_ports` as `InPorts`, which is how upstream's messages name a field.
pub fn go_name(name: &str) -> String {
    let words = name.split('_').filter_map(|word| word.split_at_checked(1));
    words.map(|(first, rest)| first.to_ascii_uppercase() + rest).collect()
}
