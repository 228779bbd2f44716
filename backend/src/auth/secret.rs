//! Making and hashing secrets.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use migdeck_shared::Problem;
use migdeck_shared::api::{MIN_PASSWORD_CHARS, Method, Role};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::clock::now_ms;
use crate::random;
use crate::store::{Credential, CredentialKind};

/// It lets secret scanners recognise a token.
pub const TOKEN_PREFIX: &str = "mdk_";
const MAX_PASSWORD_CHARS: usize = 1024;

/// Each hash takes 19 MiB, so they take turns.
static HASHING: Mutex<()> = Mutex::new(());

pub fn mint(
    kind: CredentialKind,
    name: &str,
    role: Role,
    method: Method,
    life_ms: Option<u64>,
) -> Result<(String, Credential), Problem> {
    let secret = format!(
        "{}{}",
        if kind == CredentialKind::Token {
            TOKEN_PREFIX
        } else {
            ""
        },
        random::hex::<24>()?
    );
    let now = now_ms();
    let credential = Credential {
        hash: hash(&secret),
        kind,
        name: name.to_owned(),
        role,
        method,
        address: None,
        created_at_ms: now,
        expires_at_ms: life_ms.map(|life| now.saturating_add(life)),
        parent: None,
    };
    Ok((secret, credential))
}

/// Minted secrets are long and random, so a plain hash is enough.
pub fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

pub fn hash_password(password: &str) -> Result<String, Problem> {
    let length = password.chars().count();
    if !(MIN_PASSWORD_CHARS..=MAX_PASSWORD_CHARS).contains(&length) {
        let remedy = format!(
            "Use {MIN_PASSWORD_CHARS} to {MAX_PASSWORD_CHARS} characters. A few unrelated words do well."
        );
        let fault = if length < MIN_PASSWORD_CHARS {
            "short"
        } else {
            "long"
        };
        return Err(Problem::bad_request(
            format!("The password is too {fault}."),
            remedy,
        ));
    }
    let _turn = HASHING.lock();
    Ok(Argon2::default()
        .hash_password(password.as_bytes())
        .map_err(Problem::internal)?
        .to_string())
}

/// Takes as long without a hash, so that the time of an answer doesn't tell which names exist.
pub fn is_password(password: &str, hash: Option<&str>) -> bool {
    let _turn = HASHING.lock();
    match hash.and_then(|hash| PasswordHash::new(hash).ok()) {
        Some(hash) => Argon2::default()
            .verify_password(password.as_bytes(), &hash)
            .is_ok(),
        None => {
            let _ = std::hint::black_box(Argon2::default().hash_password(password.as_bytes()));
            false
        }
    }
}
