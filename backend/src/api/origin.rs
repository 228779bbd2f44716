//! Where browsers find the daemon: its names, its sub-path, and the proxies that may speak for a client.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use migdeck_shared::{Code, Problem};
use reqwest::Url;

use super::Tls;
use super::caller::{Peer, text};

pub struct Origins {
    pub public_url: Option<Url>,
    /// Beside addresses, localhost, the public URL's host and the certificate's names.
    pub hosts: Vec<String>,
    /// Empty unless the daemon is behind a proxy.
    pub trusted_proxies: Vec<IpAddr>,
    pub tls: Option<Tls>,
}

impl Origins {
    /// Empty, or like `/migdeck`.
    pub fn base(&self) -> &str {
        self.public_url
            .as_ref()
            .map_or("", |url| url.path().trim_end_matches('/'))
    }

    /// Some proxies take the sub-path off and some leave it, so both work.
    pub(super) fn without_base(&self, mut request: Request) -> Request {
        let rest = request
            .uri()
            .path_and_query()
            .and_then(|whole| whole.as_str().strip_prefix(self.base()));
        let rest = rest.filter(|rest| {
            !self.base().is_empty() && (rest.is_empty() || rest.starts_with(['/', '?']))
        });
        if let Some(Ok(uri)) = rest.map(|rest| format!("/{}", rest.trim_start_matches('/')).parse())
        {
            *request.uri_mut() = uri;
        }
        request
    }

    /// What the nearest proxy says in a header, if the peer is one that is believed.
    fn forwarded<'a>(
        &self,
        peer: Peer,
        headers: &'a HeaderMap,
        name: &str,
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let is_believed =
            matches!(peer, Peer::Network(address) if self.trusted_proxies.contains(&address));
        let values = headers
            .get_all(name)
            .into_iter()
            .filter(move |_| is_believed);
        values
            .flat_map(|value| value.to_str().unwrap_or_default().split(','))
            .map(str::trim)
            .rev()
    }

    /// The client's address: going back through the proxies, the first that is not one of them.
    pub(super) fn address(&self, peer: Peer, headers: &HeaderMap) -> Option<String> {
        let Peer::Network(mut address) = peer else {
            return None;
        };
        for hop in self
            .forwarded(peer, headers, "x-forwarded-for")
            .map_while(|hop| hop.parse::<IpAddr>().ok())
        {
            if self.trusted_proxies.contains(&address) {
                address = hop.to_canonical();
            }
        }
        Some(address.to_string())
    }

    /// Whether the browser's own connection is encrypted.
    pub(super) fn is_secure(&self, peer: Peer, headers: &HeaderMap) -> bool {
        let is_public = |url: &Url| url.scheme() == "https" && !self.is_direct(headers);
        self.tls.is_some()
            || self.forwarded(peer, headers, "x-forwarded-proto").next() == Some("https")
            || self.public_url.as_ref().is_some_and(is_public)
    }

    /// Whether the request names loopback, as through `ssh -L`, and no proxy has handled it.
    fn is_direct(&self, headers: &HeaderMap) -> bool {
        let is_loopback = |name: String| {
            name == "localhost"
                || name
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback())
        };
        !headers.contains_key("x-forwarded-for")
            && text(headers, HOST.as_str())
                .and_then(host_name)
                .is_some_and(is_loopback)
    }

    /// The page's URL, without a final slash.
    pub(super) fn url(&self, peer: Peer, headers: &HeaderMap) -> Result<String, Problem> {
        let scheme = if self.is_secure(peer, headers) {
            "https"
        } else {
            "http"
        };
        match &self.public_url {
            Some(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
            None => Ok(format!("{scheme}://{}", self.host(peer, headers)?)),
        }
    }

    /// A name that someone else controls could be pointed at this machine, which would make their page "the same origin".
    fn host<'a>(&self, peer: Peer, headers: &'a HeaderMap) -> Result<&'a str, Problem> {
        let host = self
            .forwarded(peer, headers, "x-forwarded-host")
            .next()
            .or(text(headers, HOST.as_str()))
            .unwrap_or_default();
        let is_ours = |name: String| {
            let mut names = self
                .hosts
                .iter()
                .map(String::as_str)
                .chain(self.public_url.as_ref().and_then(Url::host_str));
            name == "localhost"
                || name.parse::<IpAddr>().is_ok()
                || names.any(|ours| ours.eq_ignore_ascii_case(&name))
                || self.tls.as_ref().is_some_and(|tls| tls.is_for(&name))
        };
        let remedy =
            "If that name is right, start the daemon with it in --public-url or --allowed-hosts.";
        host_name(host)
            .is_some_and(is_ours)
            .then_some(host)
            .ok_or_else(|| {
                Problem::new(
                    Code::Forbidden,
                    format!("migdeck does not answer to the name \"{host:.255}\"."),
                    remedy,
                )
            })
    }

    /// For changes and the WebSocket. A page on another port of this host counts as the same site, and so gets the
    /// cookie sent along. It must not act with it.
    pub(super) fn check(&self, peer: Peer, headers: &HeaderMap) -> Result<(), Problem> {
        let host = self.host(peer, headers)?;
        let Some(origin) = headers
            .get(ORIGIN)
            .map(|origin| origin.to_str().unwrap_or_default())
        else {
            return Ok(());
        };
        let is_public = self
            .public_url
            .as_ref()
            .is_some_and(|url| url.origin().ascii_serialization() == origin);
        let as_asked = |(scheme, authority): (&str, &str)| {
            authority.eq_ignore_ascii_case(host)
                && (scheme == "https" || !self.is_secure(peer, headers))
        };
        if is_public || origin.split_once("://").is_some_and(as_asked) {
            return Ok(());
        }
        let remedy = "Use migdeck's own page. Behind a proxy, start the daemon with the page's address in --public-url.";
        Err(Problem::new(
            Code::Forbidden,
            "This request comes from another site's page.",
            remedy,
        ))
    }
}

fn host_name(host: &str) -> Option<String> {
    let authority = host
        .parse::<Authority>()
        .ok()
        .filter(|_| !host.contains('@'))?;
    Some(authority.host().trim_matches(['[', ']']).to_lowercase())
}
