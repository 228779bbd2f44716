//! A hub's way to one node's API. The hub knows the node by its certificate, and the node knows the hub by its token.

use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::api::{Actor, Method as SignIn, Role};
use migdeck_shared::{Code, Problem};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

/// Carries the person for whom a hub acts, as JSON in hexadecimal.
pub const PERSON_HEADER: &str = "x-migdeck-for";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Only an admin's token may speak for others, and the record names it too.
pub fn person(header: &str, hub: Actor) -> Result<Actor, Problem> {
    let person = hex::decode(header)
        .ok()
        .filter(|json| json.len() < 2048)
        .and_then(|json| serde_json::from_slice::<Actor>(&json).ok());
    let person = person.filter(|_| hub.role == Role::Admin && hub.method == Some(SignIn::Token));
    let refusal = || {
        Problem::new(
            Code::Forbidden,
            "Only a hub may act for someone else.",
            "Give the hub a token with the admin role.",
        )
    };
    // An account of the hub's machine is none of this one.
    person
        .map(|person| Actor {
            via: Some(hub.name),
            method: person.method.filter(|method| *method != SignIn::Account),
            ..person
        })
        .ok_or_else(refusal)
}

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    /// Without a final slash.
    pub url: String,
    pub token: String,
    /// Of its certificate. Without it, the system's authorities must vouch for that.
    pub fingerprint: Option<String>,
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.url)
    }
}

pub struct NodeClient {
    pub name: String,
    endpoint: Endpoint,
    client: Client,
}

impl NodeClient {
    pub(super) fn new(name: &str, endpoint: Endpoint) -> Result<Self, Problem> {
        let builder = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(REQUEST_TIMEOUT)
            .pool_max_idle_per_host(1)
            .pool_idle_timeout(Duration::from_secs(20));
        let builder = match endpoint.fingerprint.clone() {
            Some(fingerprint) => {
                let provider = crypto::aws_lc_rs::default_provider();
                let pin = Arc::new(Pin {
                    fingerprint,
                    algorithms: provider.signature_verification_algorithms,
                });
                let config = ClientConfig::builder_with_provider(provider.into())
                    .with_safe_default_protocol_versions()
                    .map_err(Problem::internal)?;
                let mut config = config
                    .dangerous()
                    .with_custom_certificate_verifier(pin)
                    .with_no_client_auth();
                config.resumption = rustls::client::Resumption::disabled();
                builder.tls_backend_preconfigured(config)
            }
            None if endpoint.url.starts_with("http:") => builder.tls_certs_only([]),
            None => builder,
        };
        Ok(Self {
            name: name.into(),
            client: builder.build().map_err(Problem::internal)?,
            endpoint,
        })
    }

    /// `route` follows `/api/v1/`.
    pub fn request(&self, method: Method, route: &str, person: Option<&Actor>) -> RequestBuilder {
        let request = self
            .client
            .request(method, format!("{}/api/v1/{route}", self.endpoint.url))
            .bearer_auth(&self.endpoint.token);
        person.into_iter().fold(request, |request, person| {
            request.header(PERSON_HEADER, hex::encode(crate::json::line(person)))
        })
    }

    /// A node that turns the hub away must not look as if the person had been signed out.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Problem> {
        let response = request.send().await.map_err(|cause| self.silent(cause))?;
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(Problem::new(
                Code::Unreachable,
                format!("{} does not take this hub's token.", self.name),
                "Outside Kubernetes, make a new one there with `migdeck token create hub --role admin --expires never`.",
            )),
            _ => Ok(response),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, Problem> {
        self.answer(
            self.request(Method::GET, route, None)
                .timeout(REQUEST_TIMEOUT),
        )
        .await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        person: &Actor,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        self.answer(
            self.request(Method::POST, route, Some(person))
                .json(body)
                .timeout(Duration::from_secs(1800)),
        )
        .await
    }

    async fn answer<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Problem> {
        let response = self.send(request).await?;
        match response.status().is_success() {
            true => response.json().await.map_err(|cause| self.silent(cause)),
            false => Err(response.json().await.map_err(|cause| self.silent(cause))?),
        }
    }

    fn silent(&self, cause: reqwest::Error) -> Problem {
        let causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| {
            cause.source()
        });
        let message = format!(
            "{} does not answer ({}).",
            self.name,
            causes.last().map(ToString::to_string).unwrap_or_default()
        );
        Problem::new(
            Code::Unreachable,
            message,
            format!("Check that migdeck runs at {}.", self.endpoint.url),
        )
    }
}

#[derive(Debug)]
struct Pin {
    fingerprint: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match hex::encode(Sha256::digest(certificate)) == self.fingerprint {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(rustls::Error::General(
                "its certificate has another fingerprint".into(),
            )),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
