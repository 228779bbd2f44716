//! What a session and its child say to each other: numbered queries, answered in any order.
//!
//! Both sides are the same binary, so the bodies are postcard, which has no field names. Types that travel here can't
//! use serde's `flatten`, `tag` or `skip_serializing_if`.

use std::io::{self, BufReader, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::node::driver::{Call, DriverError, DriverResult};

const MAX_BYTES: usize = 64 << 20;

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

/// A query, or the `DriverResult` to it. It is decoded once, by whoever knows its type.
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

    pub fn send(&self, to: &mut impl Write) -> io::Result<()> {
        to.write_all(
            &[
                &self.id.to_le_bytes(),
                &(self.body.len() as u64).to_le_bytes(),
                &self.body[..],
            ]
            .concat(),
        )
    }

    /// Until the other side hangs up.
    pub fn all_from(socket: impl Read) -> impl Iterator<Item = Self> {
        let mut socket = BufReader::new(socket);
        std::iter::from_fn(move || {
            let mut head = [[0; 8]; 2];
            socket.read_exact(head.as_flattened_mut()).ok()?;
            let [id, length] = head.map(u64::from_le_bytes);
            let mut body = vec![
                0;
                usize::try_from(length)
                    .ok()
                    .filter(|&length| length <= MAX_BYTES)?
            ];
            socket
                .read_exact(&mut body)
                .ok()
                .map(|()| Self { id, body })
        })
    }
}
