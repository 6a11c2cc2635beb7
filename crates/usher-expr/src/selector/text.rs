//! Label and field selectors as a URL spells them: `a=b,c!=d,e in (f,g),!h`.

use std::fmt;

use super::{Operator, Requirement};

/// What Kubernetes skips between the tokens of a selector.
const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

impl Requirement {
    /// Reads the requirements of a selector. Nothing if any of them is malformed.
    pub fn parse_all(text: &str) -> Option<Vec<Self>> {
        if text.trim_matches(BLANKS).is_empty() {
            return Some(Vec::new());
        }
        // A comma within a set separates no requirements.
        let mut in_set = false;
        let parts = text.split(|character| {
            in_set = character == '(' || in_set && character != ')';
            character == ',' && !in_set
        });
        parts.map(|part| Self::parse(part.trim_matches(BLANKS))).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        let (key, operator, list) = if let Some((head, set)) = text.split_once('(') {
            let set = Some(set.strip_suffix(')')?);
            match head.trim_end_matches(BLANKS).rsplit_once(BLANKS)? {
                (key, "in") => (key, Operator::In, set),
                (key, "notin") => (key, Operator::NotIn, set),
                _ => return None,
            }
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Operator::NotEquals, Some(value))
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, Operator::Equals, Some(value))
        } else if let Some(key) = text.strip_prefix('!') {
            (key, Operator::DoesNotExist, None)
        } else {
            (text, Operator::Exists, None)
        };
        let key = key.trim_matches(BLANKS);
        let is_key = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let values = list.into_iter().flat_map(|list| list.split(','));
        let values: Vec<Box<str>> = values.map(|it| it.trim_matches(BLANKS).into()).collect();
        // The value of a field may have more characters than that of a label.
        let are_values = values.iter().all(|value| !value.contains([' ', '=', '(', ')', '!']));
        (is_key && !key.is_empty() && are_values).then(|| Self {
            key: key.into(),
            operator,
            values,
        })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let values = self.values.join(",");
        match self.operator {
            Operator::Equals => write!(f, "{key}={values}"),
            Operator::NotEquals => write!(f, "{key}!={values}"),
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
        }
    }
}
