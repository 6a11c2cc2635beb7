//! usher, a Kubernetes admission controller.

mod expr;
