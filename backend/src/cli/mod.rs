//! The command line: its grammar, and the commands that work through a console.

pub mod access;
pub mod audit;
mod change;
mod context;
pub mod dispatch;

pub mod doctor;
pub mod gpu;
mod grid;
pub mod integrity;
pub mod interrupt;
pub mod leases;
pub mod manual;
pub mod new_store;

mod class_list;
pub mod output;
pub mod parted;
pub mod probe;
mod quota;
pub mod recover;
mod request;
pub mod run;
pub mod selftest;

pub mod status;
mod time;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use migdeck_shared::api::GpuSelector;
use migdeck_shared::{Code, Gpu, Node, Problem, text};

pub use context::Context;

use crate::config::{self, AgentOptions, DaemonOptions, HubOptions, Options};

use crate::service::Service;

/// See and reshape NVIDIA MIG GPUs while they are in use
#[derive(Parser, Debug)]
#[command(name = "migdeck", version, arg_required_else_help = true, args_override_self = true, mut_args = config::switch)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    /// Show what hooks print
    #[arg(
        short,
        long,
        global = true,
        env = "MIG_PARTED_DEBUG",
        value_name = "BOOL"
    )]
    pub debug: Option<bool>,
}

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Run the daemon and its page on this machine's GPUs
    Serve(Box<DaemonOptions>),
    /// Run the daemon on a simulated machine: no GPU and no root needed
    Demo(Box<Demo>),
    /// Run the daemon on a Kubernetes node
    Agent(Box<AgentOptions>),
    /// Serve one page for all the nodes of a cluster, or for a list of daemons
    Hub(Box<HubOptions>),
    /// Draw each GPU's slices, with what runs on them
    Status,
    #[command(flatten)]
    Parted(parted::Parted),
    #[command(flatten)]
    Leases(Box<leases::Leases>),
    /// Measure how jobs fare under each way of sharing, on a GPU's idle capacity
    Probe(probe::Probing),
    /// One GPU's MIG mode, pins, cordon, outside changes, restoring and sharing
    Gpu(gpu::GpuCommand),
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
        bundle: Option<std::path::PathBuf>,
    },
    /// Try every profile, placement and split on one idle GPU, and put it back as it was
    Selftest(selftest::SelftestOptions),
    /// Succeed if a daemon answers on its socket, for a container's health check
    Health,
    /// Print a new one-time link that signs in as admin
    LoginLink,
    /// Manage the tokens of scripts and people
    #[command(subcommand)]
    Token(access::Token),
    /// Manage the people who sign in with a password
    #[command(subcommand)]
    User(access::User),
    /// Read, export and verify the audit log
    #[command(subcommand)]
    Audit(Box<audit::Audit>),
    /// Copy the store to a new file, also while the daemon runs
    Backup { file: std::path::PathBuf },
    /// Start with an empty store after the old one was lost and can't be restored
    NewStore,
    /// Print the completion script for a shell
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

#[derive(Args, Clone, Debug)]
pub struct Demo {
    /// The boards, such as h100,a30,b200, or the reports of self-tests [default: a mix]
    #[arg(long, value_delimiter = ',', value_name = "BOARDS")]
    pub boards: Vec<String>,
    /// How many GPUs; the boards repeat to fill it
    #[arg(long, visible_alias = "gpus", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub count: Option<u8>,
    /// Seeds the layouts and the jobs
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Keep the first jobs running, and start no others
    #[arg(long)]
    pub calm: bool,

    #[command(flatten)]
    pub daemon: DaemonOptions,
}

/// Prints clap's error, or the help or the version that was asked for.
pub fn report_usage_error(error: &clap::Error) -> ExitCode {
    // There is nowhere to report a failure to print.
    let _ = error.print();
    // Scripts that were written for mig-parted expect 1 for every failure.
    if error.use_stderr() {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

pub type Done = Result<(), Failed>;

pub struct Failed {
    pub problem: Problem,
    /// Whether standard output has its one JSON value already.
    pub json_is_written: bool,
}

impl From<Problem> for Failed {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            json_is_written: false,
        }
    }
}

/// The GPU that the user named by its index or UUID.
fn find_gpu<'a>(node: &'a Node, name: &str) -> Result<&'a Gpu, Problem> {
    let wanted = GpuSelector::Uuid(name.to_owned());
    node.gpus
        .iter()
        .find(|gpu| wanted.selects(gpu.id.index, &gpu.id.uuid))
        .ok_or_else(|| {
            let there = format!(
                "This node has {}.",
                text::gpus(node.gpus.iter().map(|gpu| gpu.id.index))
            );
            Problem::new(Code::NotFound, format!("There is no GPU {wanted}."), there)
        })
}

/// The node that the console is on, if it has GPUs.
fn this_node(service: &dyn Service) -> Result<Node, Problem> {
    let node = service
        .state()?
        .nodes
        .into_iter()
        .next()
        .unwrap_or_default();
    if node.gpus.is_empty() {
        Err(node
            .problems
            .first()
            .cloned()
            .unwrap_or_else(crate::node::holds::no_gpu))
    } else {
        Ok(node)
    }
}
