//! `migdeck user`, `token` and `login-link`.

use std::io::IsTerminal;

use clap::Subcommand;
use migdeck_shared::api::{AccessChange, DEFAULT_TOKEN_LIFE_MS, Role};
use migdeck_shared::{Problem, text};
use serde_json::json;

use super::output::{json, remark, say, table};
use super::time;
use crate::auth::{Auth, LINK_LIFE_HOURS, People, accounts};
use crate::clock::{self, now_ms};
use crate::input;

#[derive(Subcommand, Clone, Debug)]
pub enum Token {
    /// Make a token and print it. It is not shown again
    Create {
        /// What the audit log calls whoever uses it
        name: String,
        /// viewer, member, operator or admin
        #[arg(long)]
        role: Role,
        /// When it ends: 12h, 30d, 2027-06-30 or never [default: 90d]
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
    },
    /// List the tokens' names, roles and expiries
    List,
    /// End a token, and sign out whoever signed in with it
    Revoke { name: String },
}

#[derive(Subcommand, Clone, Debug)]
pub enum User {
    /// Add a user. The password is asked for, or read from standard input
    Add {
        name: String,
        /// viewer, member, operator or admin
        #[arg(long)]
        role: Role,
    },
    /// List the users, and who is signed in
    List,
    /// Change a user's role, and sign them out
    Role { name: String, role: Role },
    /// Set a user's password, and sign them out
    Passwd { name: String },
    /// Remove a user, and sign them out
    Remove { name: String },
    /// Sign someone out of every browser, however they signed in
    SignOut { name: String },
}

impl Token {
    pub fn run(self, people: &dyn People, as_json: bool) -> Result<(), Problem> {
        match self {
            Self::Create {
                name,
                role,
                expires,
            } => {
                let now = now_ms();
                let expires_in_ms = match expires {
                    None => Some(DEFAULT_TOKEN_LIFE_MS),
                    Some(never) if never.eq_ignore_ascii_case("never") => None,
                    Some(time) => Some(time::future(&time)?.saturating_sub(now)),
                };
                let made = people.change_access(&AccessChange::CreateToken {
                    name: name.clone(),
                    role,
                    expires_in_ms,
                })?;
                if as_json {
                    json(
                        &json!({ "name": name, "role": role, "token": made.token, "expires_at_ms": expires_in_ms.map(|life| now + life) }),
                    );
                } else {
                    say(made.token.unwrap_or_default());
                    if std::io::stderr().is_terminal() {
                        remark(format_args!("{}. It is not shown again.", made.summary));
                    }
                }
            }
            Self::Revoke { name } => change(people, &AccessChange::RevokeToken { name }, as_json)?,
            Self::List if as_json => json(&people.access()?.tokens),
            Self::List => {
                let expiry = |at: u64| {
                    format!(
                        "{}{}",
                        clock::local(at),
                        if at <= now_ms() { " (expired)" } else { "" }
                    )
                };
                let rows = people.access()?.tokens.into_iter().map(|token| {
                    [
                        token.name,
                        token.role.to_string(),
                        clock::local(token.created_at_ms),
                        token.expires_at_ms.map_or("never".into(), expiry),
                    ]
                });
                table(
                    ["TOKEN", "ROLE", "MADE", "EXPIRES"],
                    rows,
                    "There are no tokens.",
                );
            }
        }
        Ok(())
    }
}

impl User {
    pub fn run(self, people: &dyn People, as_json: bool) -> Result<(), Problem> {
        let wanted = match self {
            Self::Add { name, role } => AccessChange::AddUser {
                password: password(&name)?,
                name,
                role,
            },
            Self::Role { name, role } => AccessChange::SetRole { name, role },
            Self::Passwd { name } => AccessChange::SetPassword {
                password: password(&name)?,
                name,
            },
            Self::Remove { name } => AccessChange::RemoveUser { name },
            Self::SignOut { name } => AccessChange::SignOut { name },
            Self::List => return list_users(people, as_json),
        };
        change(people, &wanted, as_json)
    }
}

fn list_users(people: &dyn People, as_json: bool) -> Result<(), Problem> {
    let access = people.access()?;
    if as_json {
        json(&json!({ "users": access.users, "sign_ins": access.sign_ins }));
        return Ok(());
    }
    let users = access.users.into_iter().map(|user| {
        [
            user.name,
            user.role.to_string(),
            clock::local(user.created_at_ms),
        ]
    });
    table(
        ["USER", "ROLE", "ADDED"],
        users,
        "There are no users. `migdeck user add NAME --role ROLE` adds one.",
    );
    say("");
    let sign_ins = access.sign_ins.into_iter().map(|who| {
        [
            who.name,
            who.role.to_string(),
            who.method.label().into(),
            who.address.unwrap_or_default(),
            clock::local(who.since_ms),
        ]
    });
    table(
        ["SIGNED IN", "ROLE", "WITH", "FROM", "SINCE"],
        sign_ins,
        "Nobody is signed in.",
    );
    Ok(())
}

fn change(people: &dyn People, wanted: &AccessChange, as_json: bool) -> Result<(), Problem> {
    let done = people.change_access(wanted)?;
    if as_json {
        json(&done)
    } else {
        say(format_args!("{}.", text::plain(&done.summary)))
    }
    Ok(())
}

/// Never from an argument, which anyone on the machine could read.
fn password(name: &str) -> Result<String, Problem> {
    if !std::io::stdin().is_terminal() {
        return Ok(input::read_text("-".as_ref())?
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned());
    }
    let ask = |prompt: String| {
        rpassword::prompt_password(prompt).map_err(|cause| {
            Problem::bad_request(
                format!("No password could be read: {cause}."),
                "Pipe it to standard input.",
            )
        })
    };
    let password = ask(format!("Password for {}: ", text::plain(name)))?;
    let is_confirmed = ask("Again: ".into())? == password;
    is_confirmed
        .then_some(password)
        .ok_or_else(|| Problem::bad_request("The two passwords differ.", "Try again."))
}

pub fn login_link(auth: &Auth, origin: &str, as_json: bool) -> Result<(), Problem> {
    let link = format!("{origin}{}", auth.login_link(accounts::this_user())?);
    if as_json {
        json(&json!({ "link": link }));
    } else {
        say(link);
        remark(format_args!(
            "It signs in under your name with the admin role, once, within {}.",
            text::count(LINK_LIFE_HOURS as usize, "hour")
        ));
    }
    Ok(())
}
