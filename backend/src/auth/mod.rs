//! Who a request comes from, and who may have access at all.

pub mod accounts;
mod admin;
mod oidc;
mod secret;
mod sign_in;
mod throttle;

use std::path::PathBuf;
use std::sync::Arc;

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind, GroupRole, Method};
use migdeck_shared::{Code, Problem};
use parking_lot::Mutex;

pub use admin::{Admin, People};
pub use oidc::{Oidc, OidcSettings};
pub use secret::hash as hash_of_token;
pub use sign_in::{COOKIE_LIFE_MS, LINK_LIFE_HOURS, SignIn};

use crate::clock::{Clock, now_ms};
use crate::store::{AccessTables, Credential, CredentialKind, Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TlsSource {
    Files { certificate: PathBuf, key: PathBuf },
    SelfSigned,
}

/// What a request shows of its sender.
#[derive(Clone)]
pub enum Proof {
    Token(String),
    Cookie(String),
    Account(accounts::Account),
}

pub struct Auth {
    store: Arc<Store>,
    clock: Clock,
    socket_roles: Vec<GroupRole>,
    pub oidc: Option<Oidc>,
    /// On an agent: the hash of each hub's token, with the hub's name.
    pub hubs: Mutex<Vec<(String, String)>>,
    throttle: Mutex<throttle::Throttle>,
}

impl Auth {
    pub fn new(
        store: Arc<Store>,
        socket_roles: Vec<GroupRole>,
        oidc: Option<Oidc>,
        clock: Clock,
    ) -> Self {
        Self {
            store,
            clock,
            socket_roles,
            oidc,
            hubs: Mutex::default(),
            throttle: Mutex::default(),
        }
    }

    /// A token or an account that is turned away counts as a failed sign-in. A cookie that has run out doesn't.
    pub fn authenticate(&self, proof: &Proof, address: Option<String>) -> Result<Actor, Problem> {
        self.actor(proof, address.clone())
            .map_err(|problem| match proof {
                Proof::Token(token) => {
                    let expired = self.store.read_access(|tables| {
                        tables.credentials(CredentialKind::Token, Some(&secret::hash(token)))
                    });
                    let mut who = Actor::unknown(Channel::Api, address);
                    expired.into_iter().flatten().for_each(|token| {
                        (who.name, who.method) = (token.name, Some(token.method))
                    });
                    self.turn_away(who, "A request with a token", problem)
                }
                Proof::Account(account) => {
                    self.turn_away(account.actor(&[]), "A request on the socket", problem)
                }
                Proof::Cookie(_) => problem,
            })
    }

    /// Records a failed sign-in, and hands its problem on.
    fn turn_away(&self, who: Actor, what: &str, problem: Problem) -> Problem {
        if problem.code != Code::Store {
            let entry = Entry::new(
                self.clock.now_ms(),
                EntryKind::FailedSignIn,
                who,
                format!("{what} was refused"),
            );
            self.store.append_refusal(Entry {
                problem: Some(problem.clone()),
                ..entry
            });
        }
        problem
    }

    /// Who a proof stands for now.
    pub fn actor(&self, proof: &Proof, address: Option<String>) -> Result<Actor, Problem> {
        let (kind, secret, channel) = match proof {
            Proof::Token(secret) => (CredentialKind::Token, secret, Channel::Api),
            Proof::Cookie(secret) => (CredentialKind::Cookie, secret, Channel::Page),
            Proof::Account(account) => return account.admitted(&self.socket_roles),
        };
        let hash = secret::hash(secret);
        if let Some((_, name)) = self
            .hubs
            .lock()
            .iter()
            .find(|(known, _)| *known == hash && channel == Channel::Api)
        {
            return Ok(Actor {
                name: name.clone(),
                address,
                method: Some(Method::Token),
                ..Actor::migdeck(channel)
            });
        }
        let found = self
            .store
            .read_access(|tables| valid(tables, kind, secret))?;
        Ok(Actor {
            name: found.name,
            role: found.role,
            channel,
            address,
            method: Some(found.method),
            via: None,
        })
    }
}

fn valid(
    tables: &AccessTables<'_>,
    kind: CredentialKind,
    secret: &str,
) -> Result<Credential, StoreError> {
    let new_token = "Make a new one with `migdeck token create`.";
    let problem = match (
        tables.credentials(kind, Some(&secret::hash(secret)))?.pop(),
        kind,
    ) {
        (Some(found), _) if found.expires_at_ms.is_none_or(|at| at > now_ms()) => return Ok(found),
        (Some(found), CredentialKind::Token) => {
            unauthenticated(format!("The token {} has expired.", found.name), new_token)
        }
        (None, CredentialKind::Token) => {
            unauthenticated("This token is unknown, or has been revoked.", new_token)
        }
        (_, CredentialKind::Link) => unauthenticated(
            "This sign-in link has been used, or has expired.",
            "Get a new one with `migdeck login-link`.",
        ),
        (_, CredentialKind::Cookie) => not_signed_in(),
    };
    Err(problem.into())
}

pub fn not_signed_in() -> Problem {
    let remedy = "Sign in on the page, or send `Authorization: Bearer` with a token from `migdeck token create`.";
    unauthenticated("You are not signed in.", remedy)
}

fn unauthenticated(message: impl Into<String>, remedy: impl Into<String>) -> Problem {
    Problem::new(Code::Unauthenticated, message, remedy)
}
