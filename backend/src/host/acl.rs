//! POSIX access control lists (ACLs), in the form in which Linux keeps them in an extended
//! attribute. The format is that of the kernel's `posix_acl_xattr.h`.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

const ATTRIBUTE: &str = "system.posix_acl_access";
const VERSION: u32 = 2;
/// Enough for 1,000 entries.
const MAX_BYTES: usize = 8192;

// The kinds of entry, in the order in which they must appear.
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

const NO_ID: u32 = u32::MAX;
const READ_WRITE: u32 = 0o6;

/// A file's mode and its further entries. Writing an ACL replaces both in one step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acl(Vec<u8>);

impl Acl {
    /// The ACL that says no more than a mode.
    pub fn of_mode(mode: u32) -> Self {
        let mut acl = Self::empty();
        acl.push(OWNER, mode >> 6, NO_ID);
        acl.push(GROUP, mode >> 3, NO_ID);
        acl.push(OTHERS, mode, NO_ID);
        acl
    }

    /// The file's owner and these users may read and write, and nobody else.
    pub fn for_users(uids: &BTreeSet<u32>) -> Self {
        let mut acl = Self::empty();
        acl.push(OWNER, READ_WRITE, NO_ID);
        for uid in uids {
            acl.push(USER, READ_WRITE, *uid);
        }
        acl.push(GROUP, 0, NO_ID);
        acl.push(MASK, READ_WRITE, NO_ID);
        acl.push(OTHERS, 0, NO_ID);
        acl
    }

    /// Whether it says more than a mode can.
    pub fn has_named_entries(&self) -> bool {
        self.0.len() > Self::of_mode(0).0.len()
    }

    /// `mode` is the file's mode, which is used if it has no ACL.
    pub(super) fn of_file(path: &Path, mode: u32) -> io::Result<Self> {
        let mut buffer = [0; MAX_BYTES];
        match lgetxattr(path, ATTRIBUTE, &mut buffer[..]) {
            Ok(length) => Ok(Self(buffer[..length].to_vec())),
            Err(Errno::NODATA) => Ok(Self::of_mode(mode)),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn write_to(&self, path: &Path) -> io::Result<()> {
        Ok(lsetxattr(path, ATTRIBUTE, &self.0, XattrFlags::empty())?)
    }

    fn empty() -> Self {
        Self(VERSION.to_le_bytes().to_vec())
    }

    /// Only the lowest three bits of `permissions` count.
    fn push(&mut self, kind: u16, permissions: u32, id: u32) {
        self.0.extend(kind.to_le_bytes());
        self.0.extend(((permissions & 0o7) as u16).to_le_bytes());
        self.0.extend(id.to_le_bytes());
    }
}
