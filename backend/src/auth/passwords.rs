//! Hashes and checks passwords, and lets users change their own.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use migdeck_shared::api::{Actor, EntryKind, MIN_PASSWORD_CHARS, Method, NewPassword, User};
use migdeck_shared::{Code, Problem};
use parking_lot::Mutex;

use super::throttle::Key;
use super::{Auth, secret, unauthenticated};
use crate::store::{AccessTables, StoreError};

const MAX_PASSWORD_CHARS: usize = 1024;

/// Hashing a password needs 19 MiB of memory, so only one is hashed at a time.
static HASHING_LOCK: Mutex<()> = Mutex::new(());

impl Auth {
    /// Returns the stored hash that the password matched.
    pub(super) fn check_password(&self, name: &str, password: &str) -> Result<String, Problem> {
        let user = self.store.read_access(|tables| tables.user(name))?;
        let stored_hash = user.map(|(_, hash)| hash);
        // This runs for an unknown user too, so that the refusal takes just as long.
        let is_correct = verify(password, stored_hash.as_deref());
        match stored_hash {
            Some(hash) if is_correct => Ok(hash),
            _ => Err(wrong_name_or_password()),
        }
    }

    /// Also signs the user out of every browser except the one that has `cookie`.
    pub fn change_own_password(
        &self,
        actor: Actor,
        cookie: Option<&str>,
        passwords: &NewPassword,
    ) -> Result<(), Problem> {
        if actor.method != Some(Method::Password) {
            return Err(Problem::new(
                Code::Forbidden,
                "You did not sign in with a password, so you have none to change.",
                "An admin can set a user's password in Settings, or with `migdeck user passwd`.",
            ));
        }
        let new_hash = hash_password(&passwords.new)?;
        let old_hash = self.check_current_password(&actor, &passwords.current)?;
        let kept_cookie_hash = cookie.map(secret::hash);
        self.store.change_access(|tables| {
            let user = user_with_hash(tables, &actor.name, Some(&old_hash))?;
            tables.put_user(&user, &new_hash)?;
            self.remove_cookies(tables, |cookie| {
                cookie.name == actor.name
                    && cookie.method == Method::Password
                    && Some(&cookie.hash) != kept_cookie_hash.as_ref()
            })?;
            let summary = "Changed their own password";
            Ok(self.audit_entry(EntryKind::Access, actor.clone(), summary))
        })?;
        Ok(())
    }

    /// Returns the stored hash. A wrong password is throttled and recorded like a failed sign-in.
    fn check_current_password(&self, actor: &Actor, password: &str) -> Result<String, Problem> {
        let result = self.throttled(&[Key::name(&actor.name)], || {
            self.check_password(&actor.name, password).map_err(|cause| {
                Problem::new(
                    Code::Forbidden,
                    "The current password is wrong.",
                    "Type it again.",
                )
                .caused_by(cause)
            })
        });
        if let Err(problem) = &result {
            self.record_failed_sign_in(actor.clone(), "Changing their password", problem);
        }
        result
    }
}

/// The user, if their password still has `checked_hash`. An admin may have removed them or set
/// another password while the old one was being checked.
pub fn user_with_hash(
    tables: &AccessTables<'_>,
    name: &str,
    checked_hash: Option<&str>,
) -> Result<User, StoreError> {
    match tables.user(name)? {
        Some((user, hash)) if Some(hash.as_str()) == checked_hash => Ok(user),
        _ => Err(wrong_name_or_password().into()),
    }
}

/// Refuses a password that is too short or too long.
pub fn hash_password(password: &str) -> Result<String, Problem> {
    let length = password.chars().count();
    if length < MIN_PASSWORD_CHARS {
        return Err(bad_length("The password is too short."));
    }
    if length > MAX_PASSWORD_CHARS {
        return Err(bad_length("The password is too long."));
    }
    let _guard = HASHING_LOCK.lock();
    let hash = Argon2::default()
        .hash_password(password.as_bytes())
        .map_err(Problem::internal)?;
    Ok(hash.to_string())
}

/// It takes just as long without a hash, so that response times don't reveal which users exist.
fn verify(password: &str, hash: Option<&str>) -> bool {
    let _guard = HASHING_LOCK.lock();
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

fn bad_length(message: &str) -> Problem {
    let remedy = format!(
        "Use {MIN_PASSWORD_CHARS} to {MAX_PASSWORD_CHARS} characters. A few unrelated words make a \
         good password."
    );
    Problem::bad_request(message, remedy)
}

fn wrong_name_or_password() -> Problem {
    unauthenticated(
        "The name or the password is wrong.",
        "Try again. An admin can set a new password with `migdeck user passwd`.",
    )
}
