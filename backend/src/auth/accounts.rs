//! The accounts of this machine, which the kernel vouches for.

use migdeck_shared::api::{Actor, Channel, GroupRole, Method, Role};
use migdeck_shared::{Code, Problem};
use nix::unistd::{Gid, Group, Uid, User};

use crate::host::groups_of;

#[derive(Clone, Debug)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// Believed from root alone.
    pub sudo_user: Option<String>,
}

impl Account {
    /// Root and the user who runs the daemon own the store, so both are admins whatever `roles` say.
    pub(super) fn actor(&self, roles: &[GroupRole]) -> Actor {
        let uid = Uid::from_raw(self.uid);
        let user = User::from_uid(uid).ok().flatten();
        let name = match self
            .sudo_user
            .as_ref()
            .filter(|user| uid.is_root() && !user.is_empty())
        {
            Some(user) => format!("{user:.64}{}", Actor::SUDO_SUFFIX),
            None => user
                .as_ref()
                .map_or_else(|| format!("uid {uid}"), |user| user.name.clone()),
        };
        let role = match uid.is_root() || uid == Uid::effective() {
            true => Role::Admin,
            false => self
                .role_by_group(user.as_ref(), roles)
                .unwrap_or(Role::None),
        };
        Actor {
            name,
            role,
            channel: Channel::Cli,
            address: None,
            method: Some(Method::Account),
            via: None,
        }
    }

    pub(super) fn admitted(&self, roles: &[GroupRole]) -> Result<Actor, Problem> {
        let actor = self.actor(roles);
        if actor.role != Role::None {
            return Ok(actor);
        }
        let remedy = "Run the command with sudo, or ask an admin to put you in one of the daemon's socket-roles groups.";
        Err(Problem::new(
            Code::Unauthenticated,
            format!("No group of {} has a role in migdeck.", actor.name),
            remedy,
        ))
    }

    /// The account's groups are looked up afresh, so that leaving one takes effect without a new login.
    fn role_by_group(&self, user: Option<&User>, roles: &[GroupRole]) -> Option<Role> {
        let mut groups = user.and_then(groups_of).unwrap_or_default();
        groups.push(Gid::from_raw(self.gid));
        GroupRole::highest(roles, |name| {
            group_id(name).is_some_and(|id| groups.contains(&id))
        })
    }
}

/// Of a group's name or number.
pub fn group_id(name: &str) -> Option<Gid> {
    Group::from_name(name)
        .ok()
        .flatten()
        .map(|group| group.gid)
        .or_else(|| name.parse().ok().map(Gid::from_raw))
}

/// The user who runs this process.
pub fn this_user() -> Actor {
    let sudo_user = std::env::var("SUDO_USER").ok();
    Account {
        uid: Uid::effective().as_raw(),
        gid: Gid::effective().as_raw(),
        sudo_user,
    }
    .actor(&[])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_gets_the_highest_role_of_its_groups_and_only_root_can_name_another() {
        let roles = [
            ("4001", Role::Viewer),
            ("4001", Role::Operator),
            ("4002", Role::Admin),
        ]
        .map(|(group, role)| GroupRole {
            group: group.into(),
            role,
        });
        let seen = |uid, gid| {
            Account {
                uid,
                gid,
                sudo_user: Some("ana".into()),
            }
            .admitted(&roles)
            .map(|actor| (actor.name, actor.role))
        };
        assert_eq!(seen(4000, 4001), Ok(("uid 4000".into(), Role::Operator)));
        assert_eq!(seen(0, 0), Ok(("ana (sudo)".into(), Role::Admin)));
        assert_eq!(
            seen(4000, 4003).unwrap_err().message,
            "No group of uid 4000 has a role in migdeck."
        );
    }
}
