//! Makes and hashes the secrets of tokens, one-time links and cookies.

use migdeck_shared::Problem;
use migdeck_shared::api::{Method, Role};
use sha2::{Digest, Sha256};

use crate::random;
use crate::store::{Credential, CredentialKind};

/// It lets secret scanners recognise a token.
pub const TOKEN_PREFIX: &str = "mdk_";
const SECRET_BYTES: usize = 24;

/// The properties of a credential that is about to be made.
pub struct NewCredential<'a> {
    pub kind: CredentialKind,
    pub name: &'a str,
    pub role: Role,
    pub method: Method,
    /// `None` if it never expires.
    pub lifetime_ms: Option<u64>,
}

impl NewCredential<'_> {
    /// Returns a random secret for the user, and the record of it for the store.
    pub fn generate(self, now_ms: u64) -> Result<(String, Credential), Problem> {
        let mut secret = random::hex::<SECRET_BYTES>()?;
        if self.kind == CredentialKind::Token {
            secret.insert_str(0, TOKEN_PREFIX);
        }
        let credential = Credential {
            hash: hash(&secret),
            kind: self.kind,
            name: self.name.to_owned(),
            role: self.role,
            method: self.method,
            address: None,
            created_at_ms: now_ms,
            expires_at_ms: self.lifetime_ms.map(|ms| now_ms.saturating_add(ms)),
            parent: None,
        };
        Ok((secret, credential))
    }
}

/// Generated secrets are long and random, so a fast hash without salt is enough.
pub fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
