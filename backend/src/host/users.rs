//! The host's users and groups.
//!
//! The C library answers for this process's own root directory, and can ask a directory server.
//! Under any other `--host-root`, the host's /etc/passwd and /etc/group are read directly.

use std::time::{Duration, Instant};

use nix::unistd::{Gid, Group, Uid, User};

use super::Host;

/// How long a user's name is cached. Users can be renamed, and ids can be reused.
const NAME_CACHE_TIME: Duration = Duration::from_secs(600);
/// How soon a look-up is repeated after it failed or found no user.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct CachedName {
    name: Option<String>,
    expires_at: Instant,
}

impl Host {
    /// The name of a user, if the host knows it.
    pub fn user_name(&self, uid: u32) -> Option<String> {
        self.user_name_at(uid, Instant::now())
    }

    fn user_name_at(&self, uid: u32, now: Instant) -> Option<String> {
        if let Some(cached) = self.user_names.lock().get(&uid)
            && now < cached.expires_at
        {
            return cached.name.clone();
        }
        // The lock is not held here, because a directory server can be slow.
        let name = self.look_up_user_name(uid);
        let cache_time = match name {
            Some(_) => NAME_CACHE_TIME,
            None => RETRY_INTERVAL,
        };
        let cached = CachedName {
            name: name.clone(),
            expires_at: now + cache_time,
        };
        self.user_names.lock().insert(uid, cached);
        name
    }

    fn look_up_user_name(&self, uid: u32) -> Option<String> {
        if self.is_own_root() {
            let user = User::from_uid(Uid::from_raw(uid))
                .inspect_err(|error| tracing::debug!(uid, %error, "Could not look up a user"));
            return Some(user.ok()??.name);
        }
        let passwd = self.read("etc/passwd")?;
        let entry = passwd_entries(&passwd).find(|entry| entry.uid == uid)?;
        Some(entry.name.to_owned())
    }

    /// The user id, the primary group's id and the group names of an account.
    pub fn account(&self, name: &str) -> Option<(u32, u32, Vec<String>)> {
        if !self.is_own_root()
            && let Some(passwd) = self.read("etc/passwd")
            && let Some(entry) = passwd_entries(&passwd).find(|entry| entry.name == name)
        {
            return Some((entry.uid, entry.gid, self.groups_in_file(&entry)));
        }
        let user = User::from_name(name)
            .inspect_err(|error| tracing::debug!(%error, "Could not look up a user by name"))
            .ok()??;
        let groups = groups_of(&user)
            .unwrap_or_default()
            .into_iter()
            .filter_map(group_name)
            .collect();
        Some((user.uid.as_raw(), user.gid.as_raw(), groups))
    }

    /// The names of a user's groups in /etc/group, whose lines are `name:password:gid:members`.
    fn groups_in_file(&self, user: &PasswdEntry<'_>) -> Vec<String> {
        let mut names = Vec::new();
        for line in self.read("etc/group").unwrap_or_default().lines() {
            let fields: Vec<&str> = line.split(':').collect();
            let is_primary = fields.get(2).is_some_and(|gid| gid.parse() == Ok(user.gid));
            let is_member = fields
                .get(3)
                .is_some_and(|members| members.split(',').any(|member| member == user.name));
            if is_primary || is_member {
                names.push(fields[0].to_owned());
            }
        }
        names
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.field("etc/group", &format!("{name}:")).is_some()
            || Group::from_name(name).is_ok_and(|group| group.is_some())
    }
}

/// A line of /etc/passwd, which starts with `name:password:uid:gid`.
struct PasswdEntry<'a> {
    name: &'a str,
    uid: u32,
    gid: u32,
}

/// Skips the lines that are not valid.
fn passwd_entries(passwd: &str) -> impl Iterator<Item = PasswdEntry<'_>> {
    passwd.lines().filter_map(|line| {
        let fields: Vec<&str> = line.split(':').collect();
        Some(PasswdEntry {
            name: fields.first()?,
            uid: fields.get(2)?.parse().ok()?,
            gid: fields.get(3)?.parse().ok()?,
        })
    })
}

fn group_name(gid: Gid) -> Option<String> {
    let group = Group::from_gid(gid)
        .inspect_err(|error| tracing::debug!(%gid, %error, "Could not look up a group"));
    Some(group.ok()??.name)
}

/// The ids of all of a user's groups, or `None` if the look-up fails.
#[cfg(target_os = "linux")]
pub fn groups_of(user: &User) -> Option<Vec<Gid>> {
    let name = std::ffi::CString::new(user.name.as_str()).ok()?;
    nix::unistd::getgrouplist(&name, user.gid)
        .inspect_err(|error| tracing::debug!(uid = %user.uid, %error, "Could not list groups"))
        .ok()
}

/// Outside Linux, only the primary group is known.
#[cfg(not(target_os = "linux"))]
pub fn groups_of(user: &User) -> Option<Vec<Gid>> {
    Some(vec![user.gid])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_passwd(host: &Host, text: &str) {
        std::fs::create_dir_all(host.path("etc")).unwrap();
        std::fs::write(host.path("etc/passwd"), text).unwrap();
    }

    #[test]
    fn a_user_look_up_that_failed_or_found_nobody_is_retried() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path());
        let start = Instant::now();
        assert_eq!(host.user_name_at(1000, start), None);

        write_passwd(&host, "root:x:0:0::/root:/bin/sh\n");
        let second_try = start + RETRY_INTERVAL;
        assert_eq!(host.user_name_at(1000, second_try), None);

        write_passwd(&host, "ana:x:1000:1000::/home/ana:/bin/sh\n");
        assert_eq!(host.user_name_at(1000, second_try), None);
        let third_try = second_try + RETRY_INTERVAL;
        assert_eq!(host.user_name_at(1000, third_try).unwrap(), "ana");
    }

    #[test]
    fn a_cached_user_name_expires() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path());
        let start = Instant::now();
        let name_after = |time| host.user_name_at(1000, start + time).unwrap();
        write_passwd(&host, "ana:x:1000:1000::/home/ana:/bin/sh\n");
        assert_eq!(name_after(Duration::ZERO), "ana");

        write_passwd(&host, "ben:x:1000:1000::/home/ben:/bin/sh\n");
        assert_eq!(name_after(RETRY_INTERVAL), "ana");
        assert_eq!(name_after(NAME_CACHE_TIME), "ben");
    }
}
