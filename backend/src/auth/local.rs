//! The actor for a user of this machine, who is known by user id.

use migdeck_shared::api::{Actor, Channel, Role};
use nix::unistd::{Uid, User};

/// Root and the user who runs the daemon own the store, so both are admins. `sudo_user` is believed from root alone.
pub fn actor(uid: u32, sudo_user: Option<&str>) -> Option<Actor> {
    let uid = Uid::from_raw(uid);
    let name = match sudo_user.filter(|user| uid.is_root() && !user.is_empty()) {
        Some(user) => format!("{user:.64} (sudo)"),
        None => User::from_uid(uid).ok().flatten().map_or_else(|| format!("uid {uid}"), |user| user.name),
    };
    (uid.is_root() || uid == Uid::effective()).then_some(Actor {
        name,
        role: Role::Admin,
        channel: Channel::Cli,
        address: None,
    })
}

/// The user who runs this process.
pub fn this_user() -> Actor {
    let known = actor(Uid::effective().as_raw(), std::env::var("SUDO_USER").ok().as_deref());
    known.unwrap_or(Actor { name: "unknown".into(), role: Role::Viewer, channel: Channel::Cli, address: None })
}
