//! `migdeck request`.

use std::path::Path;

use clap::Args;
use migdeck_shared::api::{LeaseRequest, RequestStatus};
use migdeck_shared::capacity::{Lease, SharingMode};
use migdeck_shared::{Problem, names, text};

use super::capacity::{self, LeaseArgs, LeaseEnd};
use super::context::{Access, Context};
use super::time;
use crate::output::{json, print, remark, say, warn};
use crate::service::leases_csv;
use crate::{clock, user_files};

#[derive(Args, Clone, Debug)]
pub struct RequestArgs {
    #[command(flatten)]
    lease: LeaseArgs,
    /// The number of leases. All are granted or none, and they are printed as CSV
    #[arg(long)]
    count: Option<u16>,
    /// One lease for each user: names with commas, or @FILE with a list or a CSV table that has a user column
    #[arg(long = "for", value_name = "USERS")]
    users: Option<String>,
    /// When the lease ends: 2h, friday, "2026-03-09 17:00" [default: 8 hours after it is granted]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Print the lease's environment variables for `eval`. MPS needs them
    #[arg(long, conflicts_with_all = ["count", "users"])]
    env: bool,
}

impl RequestArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        let service = context.service(Access::Write)?;
        let users = self.users.as_deref().map(read_users).transpose()?;
        let request = LeaseRequest {
            count: self.count,
            users: users.unwrap_or_default(),
            term: self.until.as_deref().map(time::term).transpose()?,
            ..self.lease.to_request(LeaseEnd::AtItsTime, context)
        };
        let status = capacity::request_and_wait(&*service, &request)?;
        if context.as_json || status.leases.is_empty() {
            json(&status);
            return Ok(());
        }
        let is_bulk = self.count.is_some_and(|count| count > 1) || self.users.is_some();
        if is_bulk {
            self.print_all(&status)?;
        } else {
            self.print_one(&status.leases[0]);
        }
        remark(
            "Leases are cooperative: other users can still use the device, but migdeck reports them.",
        );
        Ok(())
    }

    fn print_one(&self, lease: &Lease) {
        if self.env {
            for (name, value) in &lease.variables {
                let escaped = value.replace('\'', r"'\''");
                say(format_args!("export {name}='{escaped}'"));
            }
        } else {
            say(&lease.uuid);
        }
        remark_leased(
            &lease.grant.to_string(),
            lease.expires_at_ms,
            lease.id.as_str(),
        );
        if lease.grant.way == SharingMode::Mps && !self.env {
            let assignments: Vec<String> = lease
                .variables
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            remark(format_args!("For MPS, also set: {}", assignments.join(" ")));
        }
    }

    fn print_all(&self, status: &RequestStatus) -> Result<(), Problem> {
        let leases = &status.leases;
        print(&leases_csv(leases)?)?;
        if let Some(first) = leases.first() {
            let what = text::count(leases.len(), "lease");
            remark_leased(&what, first.expires_at_ms, status.id.as_str());
        }
        if self.users.is_some() {
            warn_of_unknown_owners(leases);
        }
        Ok(())
    }
}

/// The names in the value of `--for`, or in the file that it names with `@`.
fn read_users(written: &str) -> Result<Vec<String>, Problem> {
    let Some(path) = written.strip_prefix('@').map(Path::new) else {
        return names::parse_class_list(written);
    };
    names::parse_class_list(&user_files::read_text(path)?)
        .map_err(|problem| problem.about(user_files::name(path)))
}

fn remark_leased(what: &str, expires_at_ms: u64, id: &str) {
    let end = clock::local(expires_at_ms);
    remark(format_args!(
        "Leased {what}, until {end}. To end it early, run `migdeck release {id}`."
    ));
}

fn warn_of_unknown_owners(leases: &[Lease]) {
    let unknown: Vec<String> = leases
        .iter()
        .filter(|lease| lease.owner.uid.is_none())
        .map(|lease| text::escape_unsafe(&lease.owner.name))
        .collect();
    if !unknown.is_empty() {
        warn(format_args!(
            "This machine has no account for {}. Check the list for a typing mistake or a heading.",
            text::list(unknown, "and")
        ));
    }
}
