//! The options that only a daemon has: how it is reached, and who gets which role.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use migdeck_shared::Problem;
use migdeck_shared::api::GroupRole;
use openidconnect::{ClientSecret, IssuerUrl};
use reqwest::Url;
use serde::{Deserialize, Deserializer};

use super::switch;
use crate::auth::{OidcSettings, TlsSource, accounts};
use crate::cli::output;
use crate::input;

const DEFAULT_EVENT_DAYS: u16 = 90;
/// A proxy may take the sub-path off, and one of these would then be taken off twice.
const OWN_PATHS: [&str; 12] = [
    "api", "nodes", "rollouts", "assets", "audit", "healthz", "layouts", "login", "metrics",
    "requests", "settings", "timeline",
];

#[derive(Args, Clone, Debug, Default, Deserialize)]
#[command(next_help_heading = "Options of the daemon", mut_args = switch)]
#[serde(default, rename_all = "kebab-case")]
pub struct DaemonOptions {
    /// Serve HTTPS with this certificate and its chain, in PEM
    #[arg(long, env = "MIGDECK_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, env = "MIGDECK_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Serve HTTPS with a certificate that migdeck makes, and keeps in the data directory
    #[arg(long, env = "MIGDECK_TLS_SELF_SIGNED", value_name = "BOOL")]
    tls_self_signed: Option<bool>,

    /// The page's address as browsers have it, with any sub-path
    #[arg(long, env = "MIGDECK_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,

    /// More names by which the daemon may be reached
    #[arg(
        long,
        env = "MIGDECK_ALLOWED_HOSTS",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "list")]
    allowed_hosts: Vec<String>,

    /// Whose X-Forwarded headers are believed [default: loopback with --behind-proxy, else nobody's]
    #[arg(
        long,
        env = "MIGDECK_TRUSTED_PROXIES",
        value_name = "ADDRESSES",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "list")]
    trusted_proxies: Vec<String>,

    /// The most connections over the network, and over the socket [default: 1024]
    #[arg(long, env = "MIGDECK_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<std::num::NonZeroU16>,

    /// Roles on the Unix socket for groups of this machine, such as wheel=admin,gpu=viewer
    #[arg(
        long,
        env = "MIGDECK_SOCKET_ROLES",
        value_name = "GROUP=ROLE",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "list")]
    socket_roles: Vec<String>,

    /// The OpenID Connect provider, for single sign-on
    #[arg(long, env = "MIGDECK_OIDC_ISSUER", value_name = "URL")]
    oidc_issuer: Option<String>,

    /// migdeck's client id at the provider
    #[arg(long, env = "MIGDECK_OIDC_CLIENT_ID", value_name = "ID")]
    oidc_client_id: Option<String>,

    /// The file with the client's secret, if it has one
    #[arg(long, env = "MIGDECK_OIDC_CLIENT_SECRET_FILE", value_name = "FILE")]
    oidc_client_secret_file: Option<PathBuf>,

    /// The scopes to ask for beside openid [default: profile,email]
    #[arg(
        long,
        env = "MIGDECK_OIDC_SCOPES",
        value_name = "SCOPES",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "list")]
    oidc_scopes: Vec<String>,

    /// The claim with someone's groups; dots lead into a nested one [default: groups]
    #[arg(long, env = "MIGDECK_OIDC_GROUPS_CLAIM", value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,

    /// Roles for the provider's groups. Whoever is in none is turned away
    #[arg(
        long,
        env = "MIGDECK_OIDC_ROLES",
        value_name = "GROUP=ROLE",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "list")]
    oidc_roles: Vec<String>,

    /// For how many days holds, Xid errors and downtime are kept [default: 90]
    #[arg(long, env = "MIGDECK_EVENT_DAYS", value_name = "DAYS")]
    event_days: Option<std::num::NonZeroU16>,
}

#[derive(Clone, Debug)]
pub struct DaemonSettings {
    pub tls: Option<TlsSource>,
    pub public_url: Option<Url>,
    pub allowed_hosts: Vec<String>,
    pub trusted_proxies: Vec<IpAddr>,
    pub max_connections: Option<usize>,
    pub socket_roles: Vec<GroupRole>,
    pub oidc: Option<OidcSettings>,
    pub event_retention_ms: u64,
}

impl DaemonOptions {
    pub fn over(self, file: Self, behind_proxy: bool) -> Result<DaemonSettings, Problem> {
        let either = |given: Vec<String>, file: Vec<String>| -> Vec<String> {
            if given.is_empty() { file } else { given }
                .iter()
                .map(|item| item.trim().to_owned())
                .filter(|item| !item.is_empty())
                .collect()
        };
        let tls = match (
            self.tls_cert.or(file.tls_cert),
            self.tls_key.or(file.tls_key),
            self.tls_self_signed.or(file.tls_self_signed),
        ) {
            (Some(certificate), Some(key), None | Some(false)) => {
                warn_if_open(&key);
                Some(TlsSource::Files { certificate, key })
            }
            (None, None, is_self_signed) => is_self_signed
                .unwrap_or(false)
                .then_some(TlsSource::SelfSigned),
            _ => {
                return Err(Problem::bad_request(
                    "The TLS options don't go together.",
                    "Give both tls-cert and tls-key, or tls-self-signed alone.",
                ));
            }
        };

        let proxy = |written: &String| {
            written.parse().map_err(|_| {
                Problem::bad_request(
                    format!("\"{written}\" in trusted-proxies is not an IP address."),
                    "Give each proxy's own address, such as 10.0.0.7.",
                )
            })
        };
        let mut trusted_proxies: Vec<IpAddr> = either(self.trusted_proxies, file.trusted_proxies)
            .iter()
            .map(proxy)
            .collect::<Result<_, _>>()?;
        if behind_proxy && trusted_proxies.is_empty() {
            trusted_proxies = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        }

        let allowed_hosts = either(self.allowed_hosts, file.allowed_hosts);
        if let Some(odd) = allowed_hosts
            .iter()
            .find(|name| rustls::pki_types::ServerName::try_from(name.as_str()).is_err())
        {
            return Err(Problem::bad_request(
                format!("\"{odd}\" in allowed-hosts is not a host's name."),
                "Write each in full, with no scheme or port, such as gpu1.example.org.",
            ));
        }

        let socket_roles = roles(
            "socket-roles",
            &either(self.socket_roles, file.socket_roles),
        )?;
        // A directory service may come up after migdeck.
        for given in socket_roles
            .iter()
            .filter(|given| accounts::group_id(&given.group).is_none())
        {
            output::warn(format_args!(
                "socket-roles names the group {}, which this machine does not know.",
                given.group
            ));
        }

        let oidc_roles = roles("oidc-roles", &either(self.oidc_roles, file.oidc_roles))?;
        let scopes = either(self.oidc_scopes, file.oidc_scopes).join(" ");
        let oidc = match (
            self.oidc_issuer.or(file.oidc_issuer),
            self.oidc_client_id.or(file.oidc_client_id),
            oidc_roles.is_empty(),
        ) {
            (None, None, true) => None,
            (Some(written), Some(client_id), false) => Some(OidcSettings {
                issuer: issuer(written)?,
                client_id,
                client_secret: self
                    .oidc_client_secret_file
                    .or(file.oidc_client_secret_file)
                    .as_deref()
                    .map(client_secret)
                    .transpose()?,
                scopes: if scopes.is_empty() {
                    "profile email"
                } else {
                    &scopes
                }
                .split_whitespace()
                .filter(|scope| *scope != "openid")
                .map(Into::into)
                .collect(),
                groups_claim: self
                    .oidc_groups_claim
                    .or(file.oidc_groups_claim)
                    .unwrap_or_else(|| "groups".into()),
                roles: oidc_roles,
            }),
            _ => {
                return Err(Problem::bad_request(
                    "Single sign-on is only partly set up.",
                    "Give all of oidc-issuer, oidc-client-id and oidc-roles, or none.",
                ));
            }
        };
        Ok(DaemonSettings {
            tls,
            public_url: self
                .public_url
                .or(file.public_url)
                .as_deref()
                .map(public_url)
                .transpose()?,
            allowed_hosts,
            trusted_proxies,
            max_connections: self
                .max_connections
                .or(file.max_connections)
                .map(|most| most.get().into()),
            socket_roles,
            oidc,
            event_retention_ms: u64::from(
                self.event_days
                    .or(file.event_days)
                    .map_or(DEFAULT_EVENT_DAYS, Into::into),
            ) * 24
                * 60
                * 60
                * 1000,
        })
    }
}

/// In the file a list may be an array, text with commas, or a table of groups and roles.
fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "expected text, a list of texts, or a table of groups and roles"
    )]
    enum Written {
        Text(String),
        Array(Vec<String>),
        Table(std::collections::BTreeMap<String, String>),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::Text(text) => text.split(',').map(Into::into).collect(),
        Written::Array(items) => items,
        Written::Table(table) => table
            .iter()
            .map(|(group, role)| format!("{group}={role}"))
            .collect(),
    })
}

fn roles(option: &str, pairs: &[String]) -> Result<Vec<GroupRole>, Problem> {
    let parse = |pair: &String| {
        let parts = pair
            .rsplit_once('=')
            .filter(|(group, _)| !group.trim().is_empty());
        let given = parts.and_then(|(group, role)| {
            Some(GroupRole {
                group: group.trim().into(),
                role: role.trim().parse().ok()?,
            })
        });
        given.ok_or_else(|| {
            Problem::bad_request(
                format!("\"{pair}\" in {option} is not a group and a role."),
                "Write it like gpu-admins=admin. The roles are viewer, member, operator and admin.",
            )
        })
    };
    pairs.iter().map(parse).collect()
}

fn public_url(written: &str) -> Result<Url, Problem> {
    let is_plain = |url: &Url| {
        let has_extras = url.query().or(url.fragment()).is_some()
            || url.authority().contains('@')
            || url.path().contains("//");
        matches!(url.scheme(), "http" | "https")
            && !has_extras
            && url
                .path()
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "/-_.~".contains(letter))
    };
    let wrong = |what: &str| {
        Problem::bad_request(
            format!("The public-url \"{written}\" {what}."),
            "Write it like https://gpu1.example.org or https://example.org/migdeck.",
        )
    };
    let url = Url::parse(written.trim())
        .ok()
        .filter(is_plain)
        .ok_or_else(|| wrong("is not a plain web address"))?;
    match OWN_PATHS
        .iter()
        .find(|own| url.path().split('/').nth(1) == Some(own))
    {
        Some(own) => Err(wrong(&format!(
            "begins with /{own}, which migdeck uses itself"
        ))),
        None => Ok(url),
    }
}

fn issuer(written: String) -> Result<IssuerUrl, Problem> {
    let is_safe = |url: &Url| {
        url.scheme() == "https"
            || (url.scheme() == "http"
                && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
    };
    let issuer = IssuerUrl::new(
        written
            .trim()
            .trim_end_matches("/.well-known/openid-configuration")
            .to_owned(),
    );
    issuer.ok().filter(|issuer| is_safe(issuer.url())).ok_or_else(|| {
        Problem::bad_request(
            format!("The oidc-issuer \"{written}\" is not an https address."),
            "Copy `issuer` from the provider's /.well-known/openid-configuration. http works on loopback only.",
        )
    })
}

fn client_secret(path: &Path) -> Result<ClientSecret, Problem> {
    warn_if_open(path);
    match input::read_text(path)?.trim() {
        "" => Err(Problem::bad_request(
            format!("{} is empty.", path.display()),
            "Put the client's secret in it, and nothing else.",
        )),
        secret => Ok(ClientSecret::new(secret.to_owned())),
    }
}

pub fn warn_if_open(secret: &Path) {
    if secret
        .metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o004 != 0)
    {
        output::warn(format_args!(
            "Anyone on this machine may be able to read {0}. Run `chmod 600 {0}`.",
            secret.display()
        ));
    }
}
