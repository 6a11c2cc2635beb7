//! Kubernetes' rules for names and labels. Each function lists the mistakes, in its words.

const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const KEY: &str = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]";
const ENDS: &str = "and must start and end with an alphanumeric character";
const LOWER_CASE: &str = "consist of lower case alphanumeric characters";
const KEY_CHARACTERS: &str = "consist of alphanumeric characters, '-', '_' or '.'";

fn rule(words: &str, examples: &[&str], pattern: &str) -> String {
    let examples: Vec<_> = examples.iter().map(|example| format!("'{example}', ")).collect();
    format!("{words} (e.g. {}regex used for validation is '{pattern}')", examples.join(" or "))
}

fn mistakes(text: &str, most: usize, unit: &str, broken: Option<String>) -> Vec<String> {
    let too_long = (text.len() > most).then(|| format!("must be no more than {most} {unit}"));
    too_long.into_iter().chain(broken).collect()
}

/// Characters that are `plain`, with `joiners` anywhere but at the ends.
fn is_word(text: &str, plain: fn(char) -> bool, joiners: &str) -> bool {
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || joiners.contains(c))
}

fn is_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_key(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Checks an RFC 1123 label, such as the name of a Namespace.
pub fn label(text: &str) -> Vec<String> {
    let broken = (!is_label(text)).then(|| {
        if text.split('.').all(is_label) {
            "must not contain dots".to_owned()
        } else {
            rule(
                &format!("a lowercase RFC 1123 label must {LOWER_CASE} or '-', {ENDS}"),
                &["my-name", "123-abc"],
                LABEL,
            )
        }
    });
    mistakes(text, 63, "characters", broken)
}

/// Checks an RFC 1123 subdomain, such as the name of most objects.
pub fn subdomain(text: &str) -> Vec<String> {
    let broken = (!text.split('.').all(is_label)).then(|| {
        let words = format!("a lowercase RFC 1123 subdomain must {LOWER_CASE}, '-' or '.', {ENDS}");
        rule(&words, &["example.com"], &format!("{LABEL}(\\.{LABEL})*"))
    });
    mistakes(text, 253, "characters", broken)
}

pub(crate) fn dns_1035_label(text: &str) -> Vec<String> {
    let broken = (!is_label(text) || text.starts_with(|c: char| c.is_ascii_digit())).then(|| {
        let words = "a DNS-1035 label must consist of lower case alphanumeric characters or '-', \
                     start with an alphabetic character, and end with an alphanumeric character";
        rule(words, &["my-name", "abc-123"], "[a-z]([-a-z0-9]*[a-z0-9])?")
    });
    mistakes(text, 63, "characters", broken)
}

/// Checks the value of a label, which may be empty.
pub fn label_value(text: &str) -> Vec<String> {
    let broken = (!text.is_empty() && !is_key(text)).then(|| {
        let words = format!("a valid label must be an empty string or {KEY_CHARACTERS}, {ENDS}");
        rule(&words, &["MyValue", "my_value", "12345"], &format!("({KEY})?"))
    });
    mistakes(text, 63, "bytes", broken)
}

/// Checks the key of a label or an annotation: a name, perhaps after a prefix and `/`.
pub fn qualified_name(text: &str) -> Vec<String> {
    const EMPTY: &str = "must be non-empty";
    let of_name =
        || rule(&format!("must {KEY_CHARACTERS}, {ENDS}"), &["MyName", "my.name", "123-abc"], KEY);
    let (of_prefix, name) = match text.split_once('/') {
        None => (Vec::new(), text),
        Some((_, name)) if name.contains('/') => {
            return vec![format!(
                "a valid label key {} with an optional DNS subdomain prefix and '/' \
                 (e.g. 'example.com/MyName')",
                of_name()
            )];
        }
        Some(("", name)) => (vec![EMPTY.to_owned()], name),
        Some((prefix, name)) => (subdomain(prefix), name),
    };
    let of_name = [
        unless(!name.is_empty(), EMPTY),
        mistakes(name, 63, "bytes", (!is_key(name)).then(of_name)),
    ]
    .concat();
    let of_prefix = of_prefix.iter().map(|mistake| format!("prefix part {mistake}"));
    of_prefix.chain(of_name.iter().map(|mistake| format!("name part {mistake}"))).collect()
}

/// `mistake` as the only one, or none if the rule holds.
pub fn unless(holds: bool, mistake: &str) -> Vec<String> {
    if holds { Vec::new() } else { vec![mistake.to_owned()] }
}
