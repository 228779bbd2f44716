//! The file that lists a hub's daemons where there is no cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use migdeck_shared::Problem;
use migdeck_shared::fleet::Labels;
use reqwest::Url;
use serde::Deserialize;

use super::{Endpoint, Listing, NodeClient};
use crate::input;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    url: String,
    token: String,
    fingerprint: Option<String>,
    #[serde(default)]
    labels: Labels,
}

pub fn read_list(path: &Path) -> Result<BTreeMap<String, Listing>, Problem> {
    const FORM: &str = "Give each daemon a table such as [gpu1] or [\"gpu1.example.org\"], with url = \"https://gpu1:7887\" and an admin's token = \"mdk_…\".";
    let text = input::read_text(path)?;
    let wrong = |at: usize, what: &str, remedy: &str| {
        Problem::bad_request(
            format!(
                "{}, line {}: {}.",
                path.display(),
                text[..at].matches('\n').count() + 1,
                what.trim_end()
            ),
            remedy,
        )
    };
    // The parser's own words can quote a token.
    let unread = |error: toml::de::Error| {
        wrong(
            error.span().map_or(0, |span| span.start),
            error
                .message()
                .split('"')
                .next()
                .unwrap_or_default()
                .trim_end_matches(", expected `"),
            FORM,
        )
    };
    let nodes: BTreeMap<toml::Spanned<String>, Written> = toml::from_str(&text).map_err(unread)?;
    if nodes.is_empty() {
        return Err(wrong(0, "it lists no daemon", FORM));
    }
    let listing =
        |(name, node): (toml::Spanned<String>, Written)| {
            let wrong =
                |what: &str, remedy| wrong(name.span().start, &format!("{name} {what}"), remedy);
            if !name.get_ref().starts_with(char::is_alphanumeric)
                || !name
                    .get_ref()
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
            {
                return Err(wrong(
                    "can't be a node's name",
                    "Use letters, digits, dots and dashes.",
                ));
            }
            let is_safe = |url: &Url| {
                url.scheme() == "https"
                    || (url.scheme() == "http"
                        && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
            };
            let url = Url::parse(node.url.trim()).ok().filter(is_safe).ok_or_else(|| {
            wrong(
                "has no https address",
                "Start the daemon with TLS. http works on loopback only, as through `ssh -L`.",
            )
        })?;
            let fingerprint = node
                .fingerprint
                .map(|written| written.trim().replace(':', "").to_lowercase());
            if fingerprint
                .as_ref()
                .is_some_and(|digits| !hex::decode(digits).is_ok_and(|bytes| bytes.len() == 32))
            {
                return Err(wrong(
                    "has no SHA-256 fingerprint",
                    "Copy the 64 digits that the daemon prints at its start.",
                ));
            }
            if node.token.trim().is_empty()
                || !node
                    .token
                    .trim()
                    .bytes()
                    .all(|byte| byte.is_ascii_graphic())
            {
                return Err(wrong(
                    "has no token",
                    "Copy all that `migdeck token create` prints on that machine.",
                ));
            }
            let endpoint = Endpoint {
                url: url.as_str().trim_end_matches('/').into(),
                token: node.token.trim().into(),
                fingerprint,
            };
            NodeClient::new(name.get_ref(), endpoint.clone())?;
            Ok((
                name.get_ref().clone(),
                Listing {
                    labels: Arc::new(node.labels),
                    endpoint: Some(endpoint),
                    report: None,
                },
            ))
        };
    nodes.into_iter().map(listing).collect()
}
