//! Kubernetes' URLs. A value holds its text, and is split again for each part.

use std::collections::BTreeMap;

use super::Function;
use super::arguments::{receiver, texts};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::golang::Quoted;
use crate::url::{Url, check_request, unescape};

const URL: &str = "kubernetes.URL";
const PART: &[&str] = &["kubernetes.URL . -> string"];

pub const FUNCTIONS: &[Function] = &[
    Function::new("url", &["string -> kubernetes.URL"], parse),
    Function::new("isURL", &["string -> bool"], |site, arguments| {
        let [text] = texts(arguments)?;
        site.work(text.len()).map(|()| Value::Bool(check_request(text).is_ok()))
    }),
    Function::new("getScheme", PART, |site, arguments| {
        Ok(Value::String(split(site, arguments)?.scheme))
    }),
    Function::new("getHost", PART, |site, arguments| {
        site.string(&unescape(split(site, arguments)?.host).unwrap_or_default())
    }),
    Function::new("getHostname", PART, |site, arguments| {
        site.string(
            &unescape(split(site, arguments)?.hostname().unwrap_or_default()).unwrap_or_default(),
        )
    }),
    Function::new("getPort", PART, |site, arguments| {
        let port = split(site, arguments)?.host.rsplit_once(':').map(|(_, port)| port);
        Ok(Value::String(port.filter(|port| !port.contains(']')).unwrap_or_default()))
    }),
    Function::new("getEscapedPath", PART, |site, arguments| {
        site.string(&split(site, arguments)?.escaped_path())
    }),
    Function::new(
        "getQuery",
        &["kubernetes.URL . -> map<string,list<string>>"],
        |site, arguments| {
            let mut query = BTreeMap::<_, Vec<_>>::new();
            for (name, value) in split(site, arguments)?.parameters() {
                site.work(32)?;
                query.entry(site.keep(&name)?).or_default().push(site.string(&value)?);
            }
            let entries = query
                .iter()
                .map(|(name, values)| (Value::String(name), Value::list(site.arena(), values)));
            Ok(Value::Map(site.arena().alloc_slice_fill_iter(entries)))
        },
    ),
];

fn parse<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let text = site.read(arguments)?;
    let Url { scheme, fragment, .. } = Url::split(text);
    let fragment = unescape(fragment).map_err(|cause| format!("parse {}: {cause}", Quoted(text)));
    check_request(text).and(fragment).map_err(|cause| {
        site.fail(format_args!("URL parse error during conversion from string: {cause}"))
    })?;
    let text = site.string(&(scheme.to_ascii_lowercase() + text.split_at(scheme.len()).1))?;
    Ok(Value::tagged(site.arena(), URL, text))
}

fn split<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Result<Url<'a>, Error<'a>> {
    let [text] = texts(&[receiver(URL, arguments)?.0])?;
    site.work(text.len()).map(|()| Url::split(text))
}
