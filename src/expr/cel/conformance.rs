//! Runs CEL's conformance cases.
