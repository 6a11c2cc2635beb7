//! The GenerateRequest as it is stored, and its encryption.

pub mod encryption;
pub mod generate_request;
pub mod key;
pub mod review;
