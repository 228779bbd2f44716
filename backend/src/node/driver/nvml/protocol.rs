//! The messages between a session and its worker: numbered queries, answered in any order.
//!
//! A message is its id and its body's length, as little-endian `u64`s, and then the body. Both
//! sides are the same binary, so the body is in postcard, which has no field names. Types that are
//! sent here can't use serde's `flatten`, `tag` or `skip_serializing_if`.

use std::io::{self, BufReader, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::node::driver::{Call, DriverError, DriverResult};

const MAX_BODY_BYTES: u64 = 64 << 20;

/// One variant for each call of a session.
#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    System,
    Identify {
        gpu: u32,
    },
    Mig {
        gpu: u32,
    },
    Profiles {
        gpu: u32,
    },
    Read {
        gpu: u32,
        profiles: Vec<(u32, u8)>,
    },
    Events {
        gpu: u32,
    },
    UnreadEvents,
    Sample {
        gpu: u32,
        profiles: Vec<(u32, u8)>,
        with_utilisation: bool,
    },
    Change {
        gpu: u32,
        call: Call,
    },
}

/// A query, or the [`DriverResult`] that answers it. The receiver knows the type, and decodes it.
pub struct Message {
    pub id: u64,
    body: Vec<u8>,
}

impl Message {
    pub fn new(id: u64, body: &impl Serialize) -> Self {
        Self {
            id,
            body: postcard::to_allocvec(body).unwrap_or_default(),
        }
    }

    pub fn decode<T: DeserializeOwned>(&self) -> DriverResult<T> {
        postcard::from_bytes(&self.body).map_err(|error| DriverError::Gone {
            cause: error.to_string(),
        })
    }

    pub fn send(&self, writer: &mut impl Write) -> io::Result<()> {
        let id = self.id.to_le_bytes();
        let length = (self.body.len() as u64).to_le_bytes();
        writer.write_all(&[&id, &length, &self.body[..]].concat())
    }

    /// Reads messages until the other side hangs up or sends something invalid.
    pub fn read_all(socket: impl Read) -> impl Iterator<Item = Self> {
        let mut reader = BufReader::new(socket);
        std::iter::from_fn(move || Self::read(&mut reader).ok())
    }

    fn read(reader: &mut impl Read) -> io::Result<Self> {
        let id = read_u64(reader)?;
        let length = read_u64(reader)?;
        if length > MAX_BODY_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length as usize];
        reader.read_exact(&mut body)?;
        Ok(Self { id, body })
    }
}

fn read_u64(reader: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    reader.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}
