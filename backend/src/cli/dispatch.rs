//! The commands that work on this machine's daemon, store or GPUs, and then exit.
//!
//! To add one, write its file, and give it a variant and a match arm here.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;

use super::context::{Access, Context};
use super::doctor::Doctor;
use super::{
    CommandResult, audit, gpu, health, integrity, leases, login_link, mig_parted, new_store, pause,
    probe, quota, recover, release, renew, request, run, selftest, status, token, user,
};
use crate::node::driver::nvml::Nvml;
use crate::node::driver::{Driver, ReadOnly};

/// Shorter than the usual timeout, because a bundle is often wanted for a GPU that hangs.
const BUNDLE_CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Subcommand, Debug)]
pub enum ClientCommand {
    /// Draw each GPU's slices, with what runs on them
    Status,
    /// Apply a config from a mig-parted file, around whatever is busy
    Apply(mig_parted::ApplyArgs),
    /// Check that a config is applied, that it is valid, or that it fits a board
    Assert(mig_parted::AssertArgs),
    /// Print the GPUs' modes and instances as a config
    Export(mig_parted::ExportArgs),
    /// Write the configs that this node's boards offer
    GenerateConfig(mig_parted::GenerateConfigArgs),
    /// Write the GPUs' modes and instances, with their placements, to a file
    Checkpoint(mig_parted::CheckpointArgs),
    /// Go back to a checkpoint, around whatever is busy
    Restore(mig_parted::RestoreArgs),
    /// Ask for capacity by memory size or profile, and print its UUID
    Request(request::RequestArgs),
    /// Run a command on a lease that lasts as long as it does
    Run(run::RunArgs),
    /// End a lease, all those of a request, a place in the queue, or a queued change. No process is touched
    #[command(visible_alias = "cancel")]
    Release(release::ReleaseArgs),
    /// Give a lease, or all those of a request, a new end
    Renew(renew::RenewArgs),
    /// List the leases, the waiting requests and the queued changes
    Leases,
    /// List, set and remove quotas
    Quota(quota::QuotaArgs),
    /// Measure how jobs fare under each way of sharing, on a GPU's idle capacity
    Probe(probe::ProbeArgs),
    /// One GPU's MIG mode, pins, cordon, outside changes, restoring and sharing
    Gpu(gpu::GpuArgs),
    /// Close operations that a crash cut short, and restore layouts after a reboot
    Recover,
    /// Have the daemon let go of the driver, for a GPU reset or a driver upgrade
    Pause,
    /// Have the daemon take the driver up again
    Resume,
    /// Check the driver, the GPUs' errors, privileges, other managers and the data directory
    Doctor {
        /// Also write a .tar.gz for a bug report, without secrets, user names or command lines
        #[arg(long, value_name = "FILE")]
        bundle: Option<PathBuf>,
    },
    /// Try every profile, placement and split on one idle GPU, and put it back as it was
    Selftest(selftest::SelftestArgs),
    /// Succeed if a daemon answers on its socket, for a container's health check
    Health,
    /// Print a new one-time link that signs in as admin
    LoginLink,
    /// Manage the tokens of scripts and people
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Manage the people who sign in with a password
    #[command(subcommand)]
    User(user::UserCommand),
    /// Read, export and verify the audit log
    #[command(subcommand)]
    Audit(Box<audit::AuditCommand>),
    /// Copy the store to a new file, also while the daemon runs
    Backup { file: PathBuf },
    /// Start with an empty store after the old one was lost and can't be restored
    NewStore,
}

impl ClientCommand {
    pub fn run(self, context: &Context) -> CommandResult {
        match self {
            Self::Status => status::run(context)?,
            Self::Apply(args) => args.run(context)?,
            Self::Assert(args) => args.run(context)?,
            Self::Export(args) => args.run(context)?,
            Self::GenerateConfig(args) => args.run(context)?,
            Self::Checkpoint(args) => args.run(context)?,
            Self::Restore(args) => args.run(context)?,
            Self::Request(args) => args.run(context)?,
            Self::Run(args) => args.run(context)?,
            Self::Release(args) => args.run(context)?,
            Self::Renew(args) => args.run(context)?,
            Self::Leases => leases::run(context)?,
            Self::Quota(args) => args.run(context)?,
            Self::Probe(args) => args.run(context)?,
            Self::Gpu(args) => args.run(context)?,
            Self::Recover => recover::run(context)?,
            Self::Pause => pause::pause(context)?,
            Self::Resume => pause::resume(context)?,
            Self::Doctor { bundle } => run_doctor(bundle.as_deref(), context)?,
            Self::Selftest(args) => args.run(context)?,
            Self::Health => health::run(context)?,
            Self::LoginLink => login_link::run(context)?,
            Self::Token(command) => command.run(context)?,
            Self::User(command) => command.run(context)?,
            Self::Audit(command) => command.run(context)?,
            Self::Backup { file } => integrity::back_up(&context.store, &file, context.as_json)?,
            Self::NewStore => new_store::run(&context.store, context.as_json)?,
        }
        Ok(())
    }
}

fn run_doctor(bundle: Option<&Path>, context: &Context) -> CommandResult {
    let service = context.service(Access::Read)?;
    let nvml = Nvml {
        deadline: BUNDLE_CALL_TIMEOUT,
        ..Nvml::new(context.settings.nvml_lib.clone())
    };
    let driver: &dyn Driver = &ReadOnly(Box::new(nvml));
    let doctor = Doctor {
        service: &*service,
        settings: &context.settings,
        store: &context.store,
        driver: (!context.is_demo()).then_some(driver),
    };
    doctor.run(bundle, context.as_json)
}
