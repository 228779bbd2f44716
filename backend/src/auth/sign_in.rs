//! Exchanging a link, a token, a password or an OIDC provider's word for a cookie.

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind, Method, NewPassword, Role};
use migdeck_shared::{Code, Problem};

use super::throttle::Key;
use super::{Auth, admin, secret, unauthenticated, valid};
use crate::clock::now_ms;
use crate::store::{AccessTables, Credential, CredentialKind, StoreError};

const HOUR_MS: u64 = 60 * 60 * 1000;
pub const LINK_LIFE_HOURS: u64 = 1;
pub const COOKIE_LIFE_MS: u64 = 12 * HOUR_MS;
/// Who the demo's button, and the link of a daemon's first start, sign in as.
const ADMIN: &str = "admin";
const SIGNED_IN_FACT: &str = "someone has signed in";

/// What a cookie can be had for.
pub enum SignIn<'a> {
    Link(&'a str),
    Token(&'a str),
    Password {
        name: &'a str,
        password: &'a str,
    },
    /// The browser's return from the provider: its query, and the cookie that it was sent off with.
    Oidc {
        query: &'a str,
        departure: Option<&'a str>,
    },
    Demo,
}

impl SignIn<'_> {
    fn method(&self) -> Method {
        match self {
            Self::Link(_) => Method::Link,
            Self::Token(_) => Method::Token,
            Self::Password { .. } => Method::Password,
            Self::Oidc { .. } => Method::Oidc,
            Self::Demo => Method::Demo,
        }
    }
}

impl Auth {
    /// Gives the cookie's secret.
    pub fn sign_in(&self, with: &SignIn<'_>, address: Option<String>) -> Result<String, Problem> {
        let mut who = Actor {
            method: Some(with.method()),
            ..Actor::unknown(Channel::Page, address.clone())
        };
        if let SignIn::Password { name, .. } = with {
            // A name that no user has stays off the record, since it may be a password.
            self.store
                .read_access(|tables| tables.user(name.trim()))?
                .into_iter()
                .for_each(|(user, _)| who.name = user.name);
        }
        let address = Key::Address(address);
        let cookie = match with {
            SignIn::Password { name, .. } => {
                self.limited(&[address, Key::name(name)], || self.admit(with, &mut who))
            }
            SignIn::Oidc { .. } => self.limited(&[address], || self.admit(with, &mut who)),
            // These can't be guessed, so a right one gets in during a flood too.
            _ => self
                .admit(with, &mut who)
                .or_else(|problem| self.limited(&[address], || Err(problem))),
        };
        let what = format!("Signing in with {}", with.method().label());
        let cookie = cookie.map_err(|problem| {
            self.turn_away(
                Actor {
                    role: Role::None,
                    ..who
                },
                &what,
                problem,
            )
        })?;
        self.store.set_fact(SIGNED_IN_FACT, "yes").map(|()| cookie)
    }

    fn limited<T>(
        &self,
        keys: &[Key],
        attempt: impl FnOnce() -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.throttle.lock().charge(keys, now_ms())?;
        attempt().inspect(|_| self.throttle.lock().refund(keys))
    }

    /// Fills in `who` as far as that becomes known, also if they are then turned away.
    fn admit(&self, with: &SignIn<'_>, who: &mut Actor) -> Result<String, Problem> {
        let mut summary = format!("Signed in with {}", with.method().label());
        // What is slow comes before the transaction.
        let password_hash = match *with {
            SignIn::Password { name, password } => {
                Some(self.check_password(name.trim(), password)?)
            }
            SignIn::Oidc { query, departure } => {
                summary += &format!(
                    " as subject {}",
                    self.provider()?.finish(query, departure, who)?
                );
                None
            }
            _ => None,
        };
        let mut secret = String::new();
        self.store.change_access(|tables| {
            let given = match *with {
                SignIn::Link(code) => Some(valid(tables, CredentialKind::Link, code)?),
                SignIn::Token(token) => Some(valid(tables, CredentialKind::Token, token.trim())?),
                SignIn::Password { .. } => {
                    who.role = unchanged_user(tables, &who.name, password_hash.as_deref())?.role;
                    None
                }
                SignIn::Demo => {
                    (who.name, who.role) = (ADMIN.into(), Role::Admin);
                    None
                }
                SignIn::Oidc { .. } => None,
            };
            given
                .iter()
                .for_each(|given| (who.name, who.role) = (given.name.clone(), given.role));
            let mut cookie: Credential;
            (secret, cookie) = secret::mint(
                CredentialKind::Cookie,
                &who.name,
                who.role,
                with.method(),
                Some(COOKIE_LIFE_MS),
            )?;
            cookie.address.clone_from(&who.address);
            match given {
                Some(link) if link.kind == CredentialKind::Link => tables.remove(&link.hash)?,
                Some(token) => {
                    cookie.expires_at_ms = cookie
                        .expires_at_ms
                        .into_iter()
                        .chain(token.expires_at_ms)
                        .min();
                    cookie.parent = Some(token.hash);
                }
                None => {}
            }
            tables
                .add(&cookie)
                .map(|()| Entry::new(now_ms(), EntryKind::SignIn, who.clone(), summary))
        })?;
        Ok(secret)
    }

    /// Gives the hash that it matched.
    fn check_password(&self, name: &str, password: &str) -> Result<String, Problem> {
        let hash = self
            .store
            .read_access(|tables| tables.user(name))?
            .map(|(_, hash)| hash);
        let is_right = secret::is_password(password, hash.as_deref());
        hash.filter(|_| is_right).ok_or_else(wrong_password)
    }

    pub fn provider(&self) -> Result<&super::Oidc, Problem> {
        let remedy = "Sign in another way, or start the daemon with --oidc-issuer.";
        self.oidc
            .as_ref()
            .ok_or_else(|| Problem::new(Code::NotFound, "Single sign-on is not set up.", remedy))
    }

    pub fn sign_out(&self, who: Actor, cookie: &str) -> Result<(), Problem> {
        let entry = Entry::new(now_ms(), EntryKind::SignIn, who, "Signed out".into());
        self.store
            .change_access(|tables| tables.remove(&secret::hash(cookie)).map(|()| entry))
            .map(drop)
    }

    /// Signs the user out everywhere but in the browser that has `cookie`.
    pub fn change_own_password(
        &self,
        who: Actor,
        cookie: Option<&str>,
        passwords: &NewPassword,
    ) -> Result<(), Problem> {
        if who.method != Some(Method::Password) {
            let remedy =
                "An admin can set a user's password in Settings, or with `migdeck user passwd`.";
            return Err(Problem::new(
                Code::Forbidden,
                "You did not sign in with a password, so you have none to change.",
                remedy,
            ));
        }
        let new = secret::hash_password(&passwords.new)?;
        let checked = self.limited(&[Key::name(&who.name)], || {
            let wrong = |_| {
                Problem::new(
                    Code::Forbidden,
                    "The current password is wrong.",
                    "Type it again.",
                )
            };
            self.check_password(&who.name, &passwords.current)
                .map_err(wrong)
        });
        let old = checked
            .map_err(|problem| self.turn_away(who.clone(), "Changing their password", problem))?;
        let changed = self.store.change_access(|tables| {
            tables.put_user(&unchanged_user(tables, &who.name, Some(&old))?, &new)?;
            let kept = cookie.map(secret::hash);
            admin::sign_out(tables, |other| {
                other.name == who.name
                    && other.method == Method::Password
                    && Some(&other.hash) != kept.as_ref()
            })?;
            Ok(Entry::new(
                now_ms(),
                EntryKind::Access,
                who.clone(),
                "Changed their own password".into(),
            ))
        });
        changed.map(drop)
    }

    pub fn has_anyone_signed_in(&self) -> Result<bool, Problem> {
        Ok(self.store.fact(SIGNED_IN_FACT)?.is_some())
    }

    /// The path and query of a new one-time link. It signs in under its maker's name, or as admin if migdeck made it.
    pub fn login_link(&self, by: Actor) -> Result<String, Problem> {
        let name = if by.method.is_some() { &by.name } else { ADMIN };
        let (code, link) = secret::mint(
            CredentialKind::Link,
            name,
            Role::Admin,
            Method::Link,
            Some(LINK_LIFE_HOURS * HOUR_MS),
        )?;
        let entry = Entry::new(
            now_ms(),
            EntryKind::Access,
            by,
            "Made a one-time link with the admin role".into(),
        );
        self.store
            .change_access(|tables| tables.add(&link).map(|()| entry))?;
        Ok(format!("/login?code={code}"))
    }
}

/// An admin may have removed the user, or set another password, while this one was being checked.
fn unchanged_user(
    tables: &AccessTables<'_>,
    name: &str,
    hash: Option<&str>,
) -> Result<migdeck_shared::api::User, StoreError> {
    let found = tables
        .user(name)?
        .filter(|(_, now)| Some(now.as_str()) == hash);
    Ok(found.ok_or_else(wrong_password)?.0)
}

fn wrong_password() -> Problem {
    unauthenticated(
        "The name or the password is wrong.",
        "Try again. An admin can set a new password with `migdeck user passwd`.",
    )
}
