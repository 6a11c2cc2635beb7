//! Expression languages and value syntaxes that dialects share.

pub mod regex;
