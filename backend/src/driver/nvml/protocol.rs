//! What a session and its child say to each other: one JSON value a line, answered in any order.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::driver::{Answer, Call};

#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    System,
    Identify { gpu: u32 },
    Profiles { gpu: u32 },
    Read { gpu: u32, profiles: Vec<(u32, u8)> },
    Events { gpu: u32 },
    Sample { gpu: u32, profiles: Vec<(u32, u8)> },
    Change { gpu: u32, call: Call },
}

pub type Request = (u64, Query);
/// Parsed once, by whoever asked.
pub type Value = Box<RawValue>;
pub type Response = (u64, Answer<Value>);

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
