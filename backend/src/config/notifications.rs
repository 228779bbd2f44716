//! Checks the options for notifications. No message quotes a webhook's URL, which is a secret.

use std::path::Path;

use migdeck_shared::Problem;
use reqwest::Url;

use super::{DaemonOptions, warn_if_world_readable};
use crate::notifications::{Destination, LeaseThresholds, NotificationSettings, Target};
use crate::{clock, user_files};

const DEFAULT_LEASE_ENDING: &str = "15m";
const DEFAULT_LEASE_UNUSED: &str = "30m";

pub fn notification_settings(options: &DaemonOptions) -> Result<NotificationSettings, Problem> {
    let mut destinations = Vec::new();
    for (position, written) in options.webhook.iter().enumerate() {
        destinations.push(webhook(written, &format!("Webhook {}", position + 1))?);
    }
    if let Some(file) = &options.webhook_file {
        destinations.extend(webhooks_in(file)?);
    }
    if let Some(program) = &options.notify_command {
        destinations.push(command(program)?);
    }
    let ending = options.notify_lease_ending.as_deref();
    let unused = options.notify_lease_unused.as_deref();
    Ok(NotificationSettings {
        targets: Target::for_each(destinations),
        lease_thresholds: LeaseThresholds {
            ending_ms: duration_ms(
                "notify-lease-ending",
                ending.unwrap_or(DEFAULT_LEASE_ENDING),
            )?,
            unused_ms: duration_ms(
                "notify-lease-unused",
                unused.unwrap_or(DEFAULT_LEASE_UNUSED),
            )?,
        },
    })
}

/// `place` says where the URL was written.
fn webhook(written: &str, place: &str) -> Result<Destination, Problem> {
    // The parser would take two URLs with a space between them for one.
    let is_one_word = !written.contains(char::is_whitespace);
    match Url::parse(written) {
        Ok(url) if is_one_word && matches!(url.scheme(), "http" | "https") => {
            Ok(Destination::Webhook(url))
        }
        _ => Err(Problem::bad_request(
            format!("{place} is not an http or https URL."),
            "Write it like https://hooks.example.org/abc. Within a URL, write a comma as %2C and \
             a space as %20.",
        )),
    }
}

/// Empty lines and lines that start with `#` are skipped.
fn webhooks_in(file: &Path) -> Result<Vec<Destination>, Problem> {
    if file.to_string_lossy().contains("://") {
        return Err(Problem::bad_request(
            "The webhook-file is a URL, and not a file.",
            "Put the URL in a file and name that, or give it as webhook.",
        ));
    }
    warn_if_world_readable(file);
    let mut webhooks = Vec::new();
    for (index, line) in user_files::read_text(file)?.lines().enumerate() {
        let line = line.trim();
        if !line.is_empty() && !line.starts_with('#') {
            let place = format!("Line {} of {}", index + 1, file.display());
            webhooks.push(webhook(line, &place)?);
        }
    }
    if webhooks.is_empty() {
        return Err(Problem::bad_request(
            format!("{} has no URL.", file.display()),
            "Put each webhook's URL on a line of its own.",
        ));
    }
    Ok(webhooks)
}

fn command(program: &Path) -> Result<Destination, Problem> {
    let found = which::which(program).map_err(|cause| {
        Problem::bad_request(
            format!(
                "The notify-command \"{}\" is not an executable file.",
                program.display()
            ),
            "Give one program without arguments, such as a script, and make it executable.",
        )
        .caused_by(cause)
    })?;
    Ok(Destination::Command(found))
}

/// `None` for "never".
fn duration_ms(option: &str, written: &str) -> Result<Option<u64>, Problem> {
    let written = written.trim();
    if written.eq_ignore_ascii_case("never") {
        return Ok(None);
    }
    match clock::parse_duration_ms(written) {
        Some(ms) => Ok(Some(ms)),
        None => Err(Problem::bad_request(
            format!("The {option} \"{written}\" is not a length of time."),
            "Write it like 15m, 2h or 1d, or as never.",
        )),
    }
}
