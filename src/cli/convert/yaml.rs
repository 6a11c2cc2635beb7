//! Writes documents as a person would: short lists on one line, and expressions as blocks.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::FlowSeq;

/// A list of words with at most so many bytes stays on one line.
const SHORT_LIST_BYTES: usize = 70;

struct Styled<'v>(&'v Value);

impl Serialize for Styled<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items)
                if items.iter().all(Value::is_string)
                    && self.0.to_string().len() <= SHORT_LIST_BYTES =>
            {
                FlowSeq(items).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Styled)),
            Value::Object(members) => {
                serializer.collect_map(members.iter().map(|(key, it)| (key, Styled(it))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// Each document starts with `---`.
pub fn stream<'v>(documents: impl Iterator<Item = &'v Value>) -> anyhow::Result<String> {
    documents.map(|it| Ok(format!("---\n{}", serde_saphyr::to_string(&Styled(it))?))).collect()
}
