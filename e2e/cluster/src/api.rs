//! The API server, as the cluster's admin.

use std::time::Duration;

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::Value;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    client: Client,
}

impl Api {
    pub(crate) fn new(url: String, token: String, certificate: &[u8]) -> Self {
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only(reqwest::Certificate::from_pem_bundle(certificate).unwrap())
            .timeout(Duration::from_secs(30))
            .build()
            .unwrap();
        Self { url, token, client }
    }

    /// A patch is a merge patch.
    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self
            .client
            .request(method, format!("{}/{path}", self.url))
            .bearer_auth(&self.token)
            .header("content-type", kind)
            .header("user-agent", "kubectl");
        let response = if body.is_null() {
            request
        } else {
            request.body(body.to_string())
        }
        .send()
        .map_err(|cause| format!("{cause:?}"))?;
        if response.status().is_success() {
            Ok(response.json().unwrap_or_default())
        } else {
            Err(response.text().unwrap_or_default())
        }
    }

    /// Null if it is not there, or the server isn't.
    pub fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, &Value::Null)
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.send(Method::POST, path, object).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, change: &Value) {
        self.send(Method::PATCH, path, change).unwrap();
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.send(Method::DELETE, path, &Value::Null).unwrap();
    }
}
