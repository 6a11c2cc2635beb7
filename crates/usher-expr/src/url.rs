//! URLs: their parts as Go's `url.Parse` finds them, and what it refuses.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::golang::Quoted;

/// What Go escapes in a path.
const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

/// Escapes are left as they are written.
#[derive(Default)]
pub struct Url<'t> {
    /// Without the colon. Empty if there is none.
    pub scheme: &'t str,
    pub(crate) opaque: &'t str,
    /// With its port.
    pub host: &'t str,
    pub(crate) path: &'t str,
    /// Without the `?`.
    pub query: &'t str,
    /// Without the `#`.
    pub fragment: &'t str,
}

impl<'t> Url<'t> {
    /// Cuts `text` into its parts, and checks none of them.
    pub fn split(text: &'t str) -> Self {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_scheme = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphabetic())
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
        };
        let (scheme, rest) =
            rest.split_once(':').filter(|(word, _)| is_scheme(word)).unwrap_or(("", rest));
        let url = Self { scheme, query, fragment, ..Self::default() };
        match rest.strip_prefix("//") {
            Some(rest) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                Self { host: authority.rsplit('@').next().unwrap_or(authority), path, ..url }
            }
            None if scheme.is_empty() || rest.starts_with('/') => Self { path: rest, ..url },
            None => Self { opaque: rest, ..url },
        }
    }

    /// `None` if the port is not a number.
    pub fn hostname(&self) -> Option<&'t str> {
        let (name, port) = match self.host.strip_prefix('[') {
            Some(rest) => rest.split_once(']')?,
            None => self.host.split_at(self.host.rfind(':').unwrap_or(self.host.len())),
        };
        let digits = if port.is_empty() { port } else { port.strip_prefix(':')? };
        digits.bytes().all(|byte| byte.is_ascii_digit()).then_some(name)
    }

    /// The path as it is written if that needs no more escapes, and otherwise escaped anew.
    pub fn escaped_path(&self) -> String {
        if self.path.chars().all(|c| is_plain(c) || "/@[]".contains(c)) {
            self.path.to_owned()
        } else {
            percent_encode(&percent_decode_str(self.path).collect::<Vec<_>>(), PATH).to_string()
        }
    }

    /// The names and values of the query, without those that are malformed.
    pub fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        let decode = |text: &str| unescape(&text.replace('+', " ")).ok();
        self.query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')).filter_map(
            move |pair| {
                let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                decode(name).zip(decode(value))
            },
        )
    }
}

/// Whether `c` may stand in a host, a user's name and a path alike.
fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.~!$&'()*+,;=:%".contains(c)
}

fn bad_escape(rest: &str) -> String {
    format!(
        "invalid URL escape {}",
        Quoted(&"%".chars().chain(rest.chars().take(2)).collect::<String>())
    )
}

/// Decodes `%XX`. The error for a malformed escape is in Go's words.
pub fn unescape(text: &str) -> Result<String, String> {
    let is_hex = |rest: &&str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let mut escapes = text.match_indices('%').map(|(at, _)| text.split_at(at + 1).1);
    match escapes.find(|rest| !is_hex(rest)) {
        Some(rest) => Err(bad_escape(rest)),
        None => Ok(percent_decode_str(text).decode_utf8_lossy().into_owned()),
    }
}

/// As `url.ParseRequestURI`: an absolute URL or an absolute path, in which `#` has no meaning.
pub fn check_request(text: &str) -> Result<(), String> {
    request_mistake(text).map_err(|cause| format!("parse {}: {cause}", Quoted(text)))
}

fn request_mistake(text: &str) -> Result<(), String> {
    let scheme = Url::split(text).scheme;
    let rest = text.split_at(if scheme.is_empty() { 0 } else { scheme.len() + 1 }).1;
    let rest = rest.split('?').next().unwrap_or_default();
    let cause = match text {
        _ if text.contains(|c: char| c.is_ascii_control()) => {
            "net/url: invalid control character in URL"
        }
        "" => "empty url",
        "*" => return Ok(()),
        _ if text.starts_with(':') => "missing protocol scheme",
        _ if rest.starts_with('/') => {
            let below = rest.strip_prefix("//").filter(|_| !scheme.is_empty());
            let (authority, path) =
                below.map_or(("", rest), |it| it.split_at(it.find('/').unwrap_or(it.len())));
            return check_authority(authority).and(unescape(path).map(drop));
        }
        _ if scheme.is_empty() => "invalid URI for request",
        _ => return Ok(()),
    };
    Err(cause.to_owned())
}

/// Checks a host with its port and its user, if it has them.
pub fn check_authority(authority: &str) -> Result<(), String> {
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let port = if host.starts_with('[') {
        host.rsplit_once(']').ok_or("missing ']' in host")?.1
    } else {
        host.split_at(host.rfind(':').unwrap_or(host.len())).1
    };
    let digits = if port.is_empty() { Some(port) } else { port.strip_prefix(':') };
    if !digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit())) {
        return Err(format!("invalid port {} after host", Quoted(port)));
    }
    unescape(host)?;
    // Of ASCII, only the percent sign before a zone may be escaped.
    if let Some(rest) = host.split('%').skip(1).find(|rest| *rest < "8" && !rest.starts_with("25"))
    {
        return Err(bad_escape(rest));
    }
    if let Some(bad) =
        host.matches(|c: char| c.is_ascii() && !is_plain(c) && !"[]<>\"".contains(c)).next()
    {
        return Err(format!("invalid character {} in host name", Quoted(bad)));
    }
    if !user.chars().all(|c| is_plain(c) || c == '@') {
        return Err("net/url: invalid userinfo".to_owned());
    }
    unescape(user).map(drop)
}
