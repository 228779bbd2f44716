//! Who a request comes from: API tokens, one-time sign-in links, and the cookies that either is exchanged for.

pub mod local;

use std::sync::Arc;

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind, Role};
use migdeck_shared::{Code, Problem};
use sha2::{Digest, Sha256};

use crate::clock::now_ms;
use crate::random;
use crate::store::{Credential, CredentialKind, Store};

const HOUR_MS: u64 = 60 * 60 * 1000;
pub const LINK_LIFE_HOURS: u64 = 1;
pub const COOKIE_LIFE_MS: u64 = 12 * HOUR_MS;
const MOST_NAME_CHARS: usize = 64;
/// Who a sign-in link, and the demo's button, sign in as.
const ADMIN: &str = "admin";
const SIGNED_IN_FACT: &str = "someone has signed in";

/// A secret as a request carries it.
#[derive(Clone)]
pub enum Proof {
    Token(String),
    Cookie(String),
}

/// What a cookie can be had for.
pub enum SignIn<'a> {
    Link(&'a str),
    Token(&'a str),
    Demo,
}

pub struct Auth {
    store: Arc<Store>,
}

impl Auth {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store }
    }

    pub fn actor(&self, proof: &Proof, address: Option<String>) -> Result<Actor, Problem> {
        let (found, channel) = match proof {
            Proof::Token(secret) => (self.find(CredentialKind::Token, secret)?.ok_or_else(bad_token)?, Channel::Api),
            Proof::Cookie(secret) => {
                (self.find(CredentialKind::Cookie, secret)?.ok_or_else(not_signed_in)?, Channel::Page)
            }
        };
        Ok(Actor { name: found.name, role: found.role, channel, address })
    }

    /// Gives the cookie's secret.
    pub fn sign_in(&self, with: SignIn<'_>, address: Option<String>) -> Result<String, Problem> {
        let (given, how) = match with {
            SignIn::Link(code) => {
                (Some(self.find(CredentialKind::Link, code)?.ok_or_else(used_link)?), "with a one-time link")
            }
            SignIn::Token(token) => {
                (Some(self.find(CredentialKind::Token, token.trim())?.ok_or_else(bad_token)?), "with a token")
            }
            SignIn::Demo => (None, "to the demo"),
        };
        let (name, role) = given.as_ref().map_or((ADMIN, Role::Admin), |given| (&given.name, given.role));
        let hash_if = |kind| given.as_ref().filter(|given| given.kind == kind).map(|given| given.hash.clone());
        let (secret, cookie) = mint(CredentialKind::Cookie, name, role, Some(COOKIE_LIFE_MS))?;
        let actor = Actor { name: name.to_owned(), role, channel: Channel::Page, address };
        let entry = access_entry(&actor, format!("Signed in {how}"));
        let cookie = Credential { parent: hash_if(CredentialKind::Token), ..cookie };
        if !self.store.add_credential(&cookie, hash_if(CredentialKind::Link).as_deref(), Some(&entry))? {
            return Err(used_link());
        }
        self.store.set_fact(SIGNED_IN_FACT, "yes")?;
        Ok(secret)
    }

    pub fn sign_out(&self, cookie: &str) -> Result<(), Problem> {
        self.store.remove_credential(&hash(cookie), None)
    }

    pub fn has_anyone_signed_in(&self) -> Result<bool, Problem> {
        Ok(self.store.fact(SIGNED_IN_FACT)?.is_some())
    }

    /// The path and query of a new one-time link.
    pub fn login_link(&self) -> Result<String, Problem> {
        let (code, link) = mint(CredentialKind::Link, ADMIN, Role::Admin, Some(LINK_LIFE_HOURS * HOUR_MS))?;
        self.store.add_credential(&link, None, None)?;
        Ok(format!("/login?code={code}"))
    }

    pub fn create_token(&self, by: &Actor, name: &str, role: Role) -> Result<String, Problem> {
        let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "._-@".contains(letter));
        if !is_plain || !(1..=MOST_NAME_CHARS).contains(&name.chars().count()) {
            let remedy = format!("Use up to {MOST_NAME_CHARS} letters, digits, dots, dashes, underscores and @.");
            return Err(Problem::bad_request(format!("\"{name}\" can't be a token's name."), remedy));
        }
        if self.tokens()?.iter().any(|token| token.name == name) {
            let remedy = format!("Choose another name, or run `migdeck token revoke {name}` first.");
            return Err(Problem::bad_request(format!("There is a token named {name} already."), remedy));
        }
        let (secret, token) = mint(CredentialKind::Token, name, role, None)?;
        self.store.add_credential(
            &token,
            None,
            Some(&access_entry(by, format!("Created the token {name} with the {role} role"))),
        )?;
        Ok(secret)
    }

    /// Also signs out whoever signed in with it.
    pub fn revoke_token(&self, by: &Actor, name: &str) -> Result<(), Problem> {
        let token = self.tokens()?.into_iter().find(|token| token.name == name);
        let token = token.ok_or_else(|| {
            Problem::new(Code::NotFound, format!("There is no token named {name}."), "See `migdeck token list`.")
        })?;
        self.store.remove_credential(&token.hash, Some(&access_entry(by, format!("Revoked the token {name}"))))
    }

    pub fn tokens(&self) -> Result<Vec<Credential>, Problem> {
        self.store.credentials(CredentialKind::Token, None, now_ms())
    }

    fn find(&self, kind: CredentialKind, secret: &str) -> Result<Option<Credential>, Problem> {
        Ok(self.store.credentials(kind, Some(&hash(secret)), now_ms())?.pop())
    }
}

fn mint(kind: CredentialKind, name: &str, role: Role, life_ms: Option<u64>) -> Result<(String, Credential), Problem> {
    // The prefix lets secret scanners recognise a token.
    let secret = format!("{}{}", if kind == CredentialKind::Token { "mdk_" } else { "" }, random::hex::<24>()?);
    let now = now_ms();
    let credential = Credential {
        hash: hash(&secret),
        kind,
        name: name.to_owned(),
        role,
        created_at_ms: now,
        expires_at_ms: life_ms.map(|life| now + life),
        parent: None,
    };
    Ok((secret, credential))
}

/// The secrets are long and random, so a plain hash is enough.
fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

fn access_entry(actor: &Actor, summary: String) -> Entry {
    Entry::new(now_ms(), EntryKind::Access, actor.clone(), summary)
}

pub fn not_signed_in() -> Problem {
    let remedy = "Open a link from `migdeck login-link`, or send `Authorization: Bearer` with a token from `migdeck token create`.";
    Problem::new(Code::Unauthenticated, "You are not signed in.", remedy)
}

fn bad_token() -> Problem {
    Problem::new(
        Code::Unauthenticated,
        "This token is unknown, or has been revoked.",
        "Make a new one with `migdeck token create`.",
    )
}

fn used_link() -> Problem {
    Problem::new(
        Code::Unauthenticated,
        "This sign-in link has been used, or has expired.",
        "Get a new one with `migdeck login-link`.",
    )
}
