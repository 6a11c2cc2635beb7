//! The flags that say how HNC is installed. Their defaults are those of its shipped manifest.

use clap::Args;
use usher_core::dialect::Mode;
use usher_dialects::HncSettings;
use usher_expr::regex::Matcher;

/// The flags of HNC's manager that its validators depend on.
#[derive(Args, Clone)]
pub struct HncArgs {
    /// The namespace of HNC's manager; turns HNC's validators on [default: hnc-system in apply]
    #[arg(long, help_heading = "HNC", value_name = "NS", env = "USHER_HNC_NAMESPACE")]
    hnc_namespace: Option<String>,
    /// A namespace that HNC does not manage
    #[arg(long, value_name = "NS", env = "USHER_HNC_EXCLUDED_NAMESPACE", value_delimiter = ',')]
    #[arg(help_heading = "HNC")]
    #[arg(default_value = "kube-system,kube-public,kube-node-lease,hnc-system")]
    hnc_excluded_namespace: Vec<String>,
    /// HNC manages only the namespaces whose whole name matches
    #[arg(long, value_name = "REGEX", env = "USHER_HNC_INCLUDED_NAMESPACE_REGEX")]
    #[arg(help_heading = "HNC")]
    #[arg(default_value = ".*", value_parser = anchored)]
    hnc_included_namespace_regex: String,
    /// HNC does not propagate the objects with this label
    #[arg(long, value_name = "KEY=VALUE", env = "USHER_HNC_NOPROPAGATION_LABEL")]
    #[arg(help_heading = "HNC")]
    #[arg(default_value = "cattle.io/creator=norman", value_delimiter = ',', value_parser = label)]
    hnc_nopropagation_label: Vec<Option<(String, String)>>,
    /// A label that HNC strips from what it propagates
    #[arg(long, value_name = "KEY", env = "USHER_HNC_UNPROPAGATED_LABEL", value_delimiter = ',')]
    #[arg(help_heading = "HNC")]
    hnc_unpropagated_label: Vec<String>,
    /// An annotation that HNC strips from what it propagates
    #[arg(
        long,
        help_heading = "HNC",
        value_name = "KEY",
        env = "USHER_HNC_UNPROPAGATED_ANNOTATION",
        value_delimiter = ','
    )]
    hnc_unpropagated_annotation: Vec<String>,
}

/// As HNC anchors it: with no group around it.
fn anchored(text: &str) -> Result<String, String> {
    let pattern = format!("^{}$", if text.is_empty() { ".*" } else { text });
    Matcher::new(&pattern).map_err(|error| error.to_string())?;
    Ok(pattern)
}

/// An empty value stands for no label, and so takes the default away.
fn label(text: &str) -> Result<Option<(String, String)>, &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok(Some((key.to_owned(), value.to_owned()))),
        None if text.is_empty() => Ok(None),
        _ => Err("expected key=value"),
    }
}

impl HncArgs {
    /// Nothing where HNC is off, which an empty namespace also says.
    pub fn into_settings(self, mode: Mode) -> Option<HncSettings> {
        let default = (mode == Mode::Offline).then(|| "hnc-system".to_owned());
        Some(HncSettings {
            namespace: self.hnc_namespace.or(default).filter(|namespace| !namespace.is_empty())?,
            excluded_namespaces: self.hnc_excluded_namespace,
            included_namespaces: self.hnc_included_namespace_regex,
            no_propagation_labels: self.hnc_nopropagation_label.into_iter().flatten().collect(),
            unpropagated_labels: self.hnc_unpropagated_label,
            unpropagated_annotations: self.hnc_unpropagated_annotation,
        })
    }
}
