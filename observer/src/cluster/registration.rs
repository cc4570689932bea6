//! The webhook's registration with the apiserver.

use http::Uri;
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MutatingWebhookConfiguration, WebhookClientConfig},
};
use serde::Deserialize;
use serde_json::json;

use super::{Api, ApiError};

pub(super) const REGISTRATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

#[derive(Deserialize)]
pub struct Registration(MutatingWebhookConfiguration);

impl Registration {
    /// The names that the apiserver expects in the webhook's certificate.
    pub fn hosts(&self) -> Vec<String> {
        let host = |config: &WebhookClientConfig| match &config.service {
            Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
            None => Some(config.url.as_ref()?.parse::<Uri>().ok()?.host()?.to_owned()),
        };
        let mut hosts = Vec::from_iter(self.client_configs().filter_map(host));
        hosts.dedup();
        hosts
    }

    /// The certificates that the apiserver trusts, for each rule.
    pub fn bundles(&self) -> impl Iterator<Item = String> {
        self.client_configs().map(|config| {
            let bytes = config.ca_bundle.as_ref().map_or(&[][..], |it| &it.0);
            String::from_utf8_lossy(bytes).into_owned()
        })
    }

    fn client_configs(&self) -> impl Iterator<Item = &WebhookClientConfig> {
        self.0.webhooks.iter().flatten().map(|it| &it.client_config)
    }
}

impl Api {
    /// Fails with a conflict if the registration has changed, so that no replica undoes another's
    /// bundle.
    pub async fn set_bundle(&self, of: &Registration, bundle: String) -> Result<(), ApiError> {
        let (metadata, bundle) = (&of.0.metadata, ByteString(bundle.into()));
        let version = &metadata.resource_version;
        let mut patch =
            vec![json!({"op": "test", "path": "/metadata/resourceVersion", "value": version})];
        for index in 0..of.client_configs().count() {
            let path = format!("/webhooks/{index}/clientConfig/caBundle");
            patch.push(json!({"op": "add", "path": path, "value": bundle}));
        }
        let name = metadata.name.as_deref().unwrap_or_default();
        let path = format!("{REGISTRATIONS}/{name}");
        self.connection.json_patch(&path, &patch.into()).await
    }
}
