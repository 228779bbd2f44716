//! Unguessable ids and secrets.

use migdeck_shared::Problem;

pub fn hex<const BYTES: usize>() -> Result<String, Problem> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|error| Problem::internal(format_args!("no random numbers ({error})")))?;
    Ok(hex::encode(bytes))
}
