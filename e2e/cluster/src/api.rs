//! A client of the API server that acts as the cluster's admin.

use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{Method, StatusCode};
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

    /// Sends a request. A null `body` is left out, and a PATCH is a JSON merge patch. The error is
    /// the response's body, or the reason why there was no response.
    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        self.send_accepting(method, path, body, None)
    }

    /// Like [`Api::send`], but the status `also_accepted` counts as a success too.
    pub(crate) fn send_accepting(
        &self,
        method: Method,
        path: &str,
        body: &Value,
        also_accepted: Option<StatusCode>,
    ) -> Result<Value, String> {
        let content_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let mut request = self
            .client
            .request(method, format!("{}/{path}", self.url))
            .bearer_auth(&self.token)
            .header("content-type", content_type)
            .header("user-agent", "kubectl");
        if !body.is_null() {
            request = request.body(body.to_string());
        }
        let response = request.send().map_err(|cause| format!("{cause:?}"))?;
        if response.status().is_success() || Some(response.status()) == also_accepted {
            Ok(response.json().unwrap_or_default())
        } else {
            Err(response.text().unwrap_or_default())
        }
    }

    /// Returns null if the object does not exist or the server can't be reached.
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
