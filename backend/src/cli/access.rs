//! `migdeck token` and `migdeck login-link`. They work on the store itself, so whoever owns it can always get in.

use clap::Subcommand;
use migdeck_shared::api::Role;
use migdeck_shared::{Problem, text};
use serde_json::json;

use super::output::{json, remark, say};
use crate::auth::{Auth, LINK_LIFE_HOURS, local};
use crate::clock::now_ms;

#[derive(Subcommand, Clone, Debug)]
pub enum Token {
    /// Make a token and print it. It is not shown again
    Create {
        /// What the audit log calls whoever uses it
        name: String,
        /// viewer, member, operator or admin
        #[arg(long)]
        role: Role,
    },
    /// List the tokens' names and roles
    List,
    /// End a token, and sign out whoever signed in with it
    Revoke { name: String },
}

impl Token {
    pub fn run(&self, auth: &Auth, as_json: bool) -> Result<(), Problem> {
        let (value, text) = match self {
            Self::Create { name, role } => {
                let token = auth.create_token(&local::this_user(), name, *role)?;
                (json!({ "name": name, "role": role, "token": token }), token)
            }
            Self::Revoke { name } => {
                auth.revoke_token(&local::this_user(), name)?;
                (json!({ "revoked": name }), format!("Revoked {name}."))
            }
            Self::List => {
                let tokens = auth.tokens()?;
                let age = |since: u64| text::duration(now_ms().saturating_sub(since));
                let lines: Vec<String> = tokens
                    .iter()
                    .map(|token| {
                        format!("{:24} {:8} made {} ago", token.name, token.role.word(), age(token.created_at_ms))
                    })
                    .collect();
                let values = tokens.iter().map(
                    |token| json!({ "name": token.name, "role": token.role, "created_at_ms": token.created_at_ms }),
                );
                (values.collect(), if lines.is_empty() { "There are no tokens.".into() } else { lines.join("\n") })
            }
        };
        if as_json {
            json(&value)
        } else {
            say(text)
        }
        Ok(())
    }
}

pub fn login_link(auth: &Auth, origin: &str, as_json: bool) -> Result<(), Problem> {
    let link = format!("{origin}{}", auth.login_link()?);
    if as_json {
        json(&json!({ "link": link }));
    } else {
        say(link);
        remark(format_args!("It signs in as admin, once, within {}.", text::count(LINK_LIFE_HOURS as usize, "hour")));
    }
    Ok(())
}
