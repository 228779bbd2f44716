//! Unguessable ids and secrets.

use migdeck_shared::Problem;

/// `BYTES` random bytes from the operating system, as hex digits.
pub fn hex<const BYTES: usize>() -> Result<String, Problem> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|error| Problem::internal(format_args!("no random numbers ({error})")))?;
    Ok(hex::encode(bytes))
}
