//! Who has access, and the changes that an admin can make to that.

use serde::{Deserialize, Serialize};

use super::{Method, Role};

pub const MIN_PASSWORD_CHARS: usize = 12;
pub const DEFAULT_TOKEN_LIFE_MS: u64 = 90 * 24 * 60 * 60 * 1000;

/// The answer of `GET /api/v1/access`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Access {
    pub users: Vec<User>,
    pub tokens: Vec<Token>,
    pub sign_ins: Vec<SignedIn>,
    /// The roles of single sign-on groups, from the daemon's configuration.
    pub oidc_roles: Vec<GroupRole>,
    /// The roles of local groups on the daemon's socket, from the daemon's configuration.
    pub socket_roles: Vec<GroupRole>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct User {
    pub name: String,
    pub role: Role,
    pub created_at_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub created_at_ms: u64,
    /// An expired token is listed until it is revoked.
    pub expires_at_ms: Option<u64>,
}

/// A browser that is signed in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SignedIn {
    pub name: String,
    pub role: Role,
    pub method: Method,
    pub address: Option<String>,
    pub since_ms: u64,
}

/// The role that the members of a group get.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GroupRole {
    pub group: String,
    pub role: Role,
}

impl GroupRole {
    /// The highest role that any of someone's groups gives.
    pub fn highest(roles: &[Self], is_member: impl Fn(&str) -> bool) -> Option<Role> {
        roles
            .iter()
            .filter(|given| is_member(&given.group))
            .map(|given| given.role)
            .max()
    }
}

/// A change to the users, the tokens or the signed-in browsers.
// It contains passwords. It does not implement `Debug`, so that they cannot end up in a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum AccessChange {
    AddUser {
        name: String,
        role: Role,
        password: String,
    },
    SetRole {
        name: String,
        role: Role,
    },
    SetPassword {
        name: String,
        password: String,
    },
    RemoveUser {
        name: String,
    },
    CreateToken {
        name: String,
        role: Role,
        /// 90 days if left out; `null` never expires.
        #[serde(default = "default_token_life")]
        expires_in_ms: Option<u64>,
    },
    RevokeToken {
        name: String,
    },
    /// Signs out every browser that is signed in under this name, with or without sudo. It also
    /// revokes the name's unused sign-in links.
    SignOut {
        name: String,
    },
}

impl AccessChange {
    /// A noun phrase for the change, to be followed by "was refused".
    pub fn attempt(&self) -> String {
        match self {
            Self::AddUser { name, role, .. } => {
                format!("Adding the user {name:.64} with the {role} role")
            }
            Self::SetRole { name, role } => format!("Giving {name:.64} the {role} role"),
            Self::SetPassword { name, .. } => format!("Setting a password for {name:.64}"),
            Self::RemoveUser { name } => format!("Removing the user {name:.64}"),
            Self::CreateToken { name, role, .. } => {
                format!("Creating the token {name:.64} with the {role} role")
            }
            Self::RevokeToken { name } => format!("Revoking the token {name:.64}"),
            Self::SignOut { name } => format!("Signing {name:.64} out"),
        }
    }
}

fn default_token_life() -> Option<u64> {
    Some(DEFAULT_TOKEN_LIFE_MS)
}

/// The result of an `AccessChange`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AccessChanged {
    /// The same text as in the audit log.
    pub summary: String,
    /// A new token's secret. It is never shown again.
    pub token: Option<String>,
}

/// A name and a password, or a token. Only the demo accepts neither.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub name: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewPassword {
    pub current: String,
    pub new: String,
}

/// A one-time link that signs in to the page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LoginLink {
    pub link: String,
    /// As whom it signs in.
    pub name: String,
    pub role: Role,
}
