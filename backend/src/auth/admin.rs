//! An admin's view of who has access, and their changes to it.

use migdeck_shared::api::{
    Access, AccessChange, AccessChanged, Actor, Entry, EntryKind, Method, Role, SignedIn, Token,
    User,
};
use migdeck_shared::{Code, Problem, text};

use super::{Auth, secret};
use crate::clock::now_ms;
use crate::store::{AccessTables, Credential, CredentialKind, StoreError};

const MAX_NAME_CHARS: usize = 64;
const MAX_TOKEN_LIFE_MS: u64 = 10 * 366 * 24 * 60 * 60 * 1000;
/// The audit log has these for migdeck itself and for whoever could not be named.
const RESERVED_NAMES: [&str; 2] = ["migdeck", "unknown"];

/// Access as one actor may manage it, in this process or in a daemon.
pub trait People {
    fn access(&self) -> Result<Access, Problem>;
    fn change_access(&self, change: &AccessChange) -> Result<AccessChanged, Problem>;
}

pub struct Admin<'a> {
    pub auth: &'a Auth,
    pub actor: Actor,
}

impl People for Admin<'_> {
    fn access(&self) -> Result<Access, Problem> {
        self.actor.role.may_manage_access()?;
        self.auth.store.read_access(|tables| {
            let token = |it: Credential| Token {
                name: it.name,
                role: it.role,
                created_at_ms: it.created_at_ms,
                expires_at_ms: it.expires_at_ms,
            };
            let signed_in = |it: Credential| SignedIn {
                name: it.name,
                role: it.role,
                method: it.method,
                address: it.address,
                since_ms: it.created_at_ms,
            };
            Ok(Access {
                users: tables.users()?,
                tokens: tables
                    .credentials(CredentialKind::Token, None)?
                    .into_iter()
                    .map(token)
                    .collect(),
                sign_ins: cookies(tables)?.into_iter().map(signed_in).collect(),
                oidc_roles: self
                    .auth
                    .oidc
                    .iter()
                    .flat_map(|oidc| oidc.settings.roles.clone())
                    .collect(),
                socket_roles: self.auth.socket_roles.clone(),
            })
        })
    }

    fn change_access(&self, change: &AccessChange) -> Result<AccessChanged, Problem> {
        if matches!(change, AccessChange::RevokeToken { name } if name.starts_with(secret::TOKEN_PREFIX))
        {
            return Err(Problem::bad_request(
                "That is a token itself, not its name.",
                "See `migdeck token list` for the names.",
            ));
        }
        let changed = self
            .actor
            .role
            .may_manage_access()
            .and_then(|()| self.carry_out(change));
        changed.inspect_err(|problem| {
            let entry = Entry::new(
                now_ms(),
                EntryKind::Refusal,
                self.actor.clone(),
                format!("{} was refused", change.attempt()),
            );
            self.auth.store.append_refusal(Entry {
                problem: Some(problem.clone()),
                ..entry
            });
        })
    }
}

impl Admin<'_> {
    fn carry_out(&self, change: &AccessChange) -> Result<AccessChanged, Problem> {
        use AccessChange::*;
        if let AddUser {
            role: Role::None, ..
        }
        | SetRole {
            role: Role::None, ..
        }
        | CreateToken {
            role: Role::None, ..
        } = change
        {
            return Err(Problem::bad_request(
                "The role none can't be given.",
                "Choose viewer, member, operator or admin.",
            ));
        }
        let new_hash = match change {
            AddUser { password, .. } | SetPassword { password, .. } => {
                secret::hash_password(password)?
            }
            _ => String::new(),
        };
        let mut token = None;
        let entry = self.auth.store.change_access(|tables| {
            let summary = match change {
                AddUser { name, role, .. } => {
                    check_name(name, "user", tables.user(name)?.is_some())?;
                    tables.put_user(
                        &User {
                            name: name.clone(),
                            role: *role,
                            created_at_ms: now_ms(),
                        },
                        &new_hash,
                    )?;
                    format!("Added the user {name} with the {role} role")
                }
                SetRole { name, role } => {
                    let (user, hash) = signed_out_user(tables, name, *role)?;
                    tables.put_user(
                        &User {
                            role: *role,
                            ..user.clone()
                        },
                        &hash,
                    )?;
                    format!(
                        "Changed the role of {} from {} to {role}",
                        user.name, user.role
                    )
                }
                SetPassword { name, .. } => {
                    let (user, _) = signed_out_user(tables, name, Role::Admin)?;
                    tables.put_user(&user, &new_hash)?;
                    format!("Set a new password for {}", user.name)
                }
                RemoveUser { name } => {
                    let (user, _) = signed_out_user(tables, name, Role::None)?;
                    tables.remove_user(name)?;
                    format!(
                        "Removed the user {}, who had the {} role",
                        user.name, user.role
                    )
                }
                CreateToken {
                    name,
                    role,
                    expires_in_ms,
                } => {
                    token = Some(create_token(tables, name, *role, *expires_in_ms)?);
                    let life = expires_in_ms.map_or("with no expiry".into(), |ms| {
                        format!("for {}", text::duration(ms))
                    });
                    format!("Created the token {name} with the {role} role, {life}")
                }
                RevokeToken { name } => {
                    let token =
                        token_named(tables, name)?.ok_or_else(|| not_found("token", name))?;
                    tables.remove(&token.hash)?;
                    format!("Revoked the token {}", token.name)
                }
                SignOut { name } => {
                    let is_theirs =
                        |it: &Credential| Actor::person(&it.name) == Actor::person(name);
                    let links: Vec<_> = tables
                        .credentials(CredentialKind::Link, None)?
                        .into_iter()
                        .filter(is_theirs)
                        .collect();
                    links
                        .iter()
                        .try_for_each(|link| tables.remove(&link.hash))?;
                    match (sign_out(tables, is_theirs)?, links.len()) {
                        (0, 0) => Err(Problem::new(
                            Code::NotFound,
                            format!("Nobody is signed in as {name:.80}."),
                            "See `migdeck user list`.",
                        ))?,
                        (browsers, 0) => {
                            format!("Signed {name} out of {}", text::count(browsers, "browser"))
                        }
                        (browsers, links) => format!(
                            "Signed {name} out of {}, and ended {}",
                            text::count(browsers, "browser"),
                            text::count(links, "unused link")
                        ),
                    }
                }
            };
            Ok(Entry::new(
                now_ms(),
                EntryKind::Access,
                self.actor.clone(),
                summary,
            ))
        })?;
        Ok(AccessChanged {
            summary: entry.summary,
            token,
        })
    }
}

/// Signs out a user who is about to be changed, unless `role_after` would leave no admin among the users.
fn signed_out_user(
    tables: &AccessTables<'_>,
    name: &str,
    role_after: Role,
) -> Result<(User, String), StoreError> {
    let (user, hash) = tables.user(name)?.ok_or_else(|| not_found("user", name))?;
    let admins = tables
        .users()?
        .iter()
        .filter(|user| user.role == Role::Admin)
        .count();
    if user.role == Role::Admin && role_after != Role::Admin && admins == 1 {
        let message = format!("{} is the last user with the admin role.", user.name);
        return Err(Problem::new(
            Code::Conflict,
            message,
            "Give another user the admin role first, or set a new password to lock this one out.",
        )
        .into());
    }
    sign_out(tables, |cookie| {
        cookie.name == user.name && cookie.method == Method::Password
    })
    .map(|_| (user, hash))
}

/// Gives how many browsers that were.
pub(super) fn sign_out(
    tables: &AccessTables<'_>,
    which: impl Fn(&Credential) -> bool,
) -> Result<usize, StoreError> {
    let mut theirs = cookies(tables)?;
    theirs.retain(which);
    theirs
        .iter()
        .try_for_each(|cookie| tables.remove(&cookie.hash))
        .map(|()| theirs.len())
}

fn cookies(tables: &AccessTables<'_>) -> Result<Vec<Credential>, StoreError> {
    let mut all = tables.credentials(CredentialKind::Cookie, None)?;
    all.retain(|cookie| cookie.expires_at_ms > Some(now_ms()));
    Ok(all)
}

fn token_named(tables: &AccessTables<'_>, name: &str) -> Result<Option<Credential>, StoreError> {
    Ok(tables
        .credentials(CredentialKind::Token, None)?
        .into_iter()
        .find(|token| token.name.eq_ignore_ascii_case(name)))
}

fn create_token(
    tables: &AccessTables<'_>,
    name: &str,
    role: Role,
    life_ms: Option<u64>,
) -> Result<String, StoreError> {
    let earlier = token_named(tables, name)?;
    check_name(
        name,
        "token",
        earlier
            .as_ref()
            .is_some_and(|token| token.expires_at_ms.is_none_or(|at| at > now_ms())),
    )?;
    if life_ms.is_some_and(|ms| !(1..=MAX_TOKEN_LIFE_MS).contains(&ms)) {
        return Err(Problem::bad_request(
            "A token can't last that long, or that briefly.",
            "Give a time in the next ten years, or no expiry.",
        )
        .into());
    }
    earlier
        .map(|expired| tables.remove(&expired.hash))
        .transpose()?;
    let (secret, token) = secret::mint(CredentialKind::Token, name, role, Method::Token, life_ms)?;
    tables.add(&token).map(|()| secret)
}

/// Names are ASCII, so that one can't pass for another in the audit log.
fn check_name(name: &str, what: &str, is_taken: bool) -> Result<(), Problem> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "._-@".contains(letter));
    if !is_plain
        || name.starts_with(secret::TOKEN_PREFIX)
        || name.len() > MAX_NAME_CHARS
        || RESERVED_NAMES.contains(&name.to_lowercase().as_str())
    {
        let remedy = format!(
            "Use up to {MAX_NAME_CHARS} ASCII letters, digits, dots, dashes, underscores and @, beginning with a letter or a digit. migdeck and unknown are reserved."
        );
        return Err(Problem::bad_request(
            format!("\"{name:.80}\" can't be a {what}'s name."),
            remedy,
        ));
    }
    match is_taken {
        true => Err(Problem::new(
            Code::Conflict,
            format!("There is a {what} named {name} already."),
            format!("Choose another name, or remove that {what} first."),
        )),
        false => Ok(()),
    }
}

fn not_found(what: &str, name: &str) -> Problem {
    Problem::new(
        Code::NotFound,
        format!("There is no {what} named {name:.80}."),
        format!("See `migdeck {what} list`."),
    )
}
