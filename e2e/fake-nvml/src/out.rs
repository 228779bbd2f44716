//! Writing answers through a caller's pointers.

use std::ffi::{c_char, c_uint};

use migdeck_sim::boards::Placements;
use migdeck_sim::code::{self, Code};

pub unsafe fn put<T>(pointer: *mut T, value: T) -> Result<(), Code> {
    if pointer.is_null() {
        return Err(code::INVALID_ARGUMENT);
    }
    unsafe { pointer.write(value) };
    Ok(())
}

pub unsafe fn get<T: Copy>(pointer: *const T) -> Result<T, Code> {
    unsafe { pointer.as_ref() }
        .copied()
        .ok_or(code::INVALID_ARGUMENT)
}

pub unsafe fn put_text(buffer: *mut c_char, length: c_uint, text: &str) -> Result<(), Code> {
    if text.len() >= length as usize {
        return Err(code::INSUFFICIENT_SIZE);
    }
    text.bytes()
        .chain([0])
        .enumerate()
        .try_for_each(|(n, byte)| unsafe { put(buffer.wrapping_add(n), byte as c_char) })
}

/// Like the driver's list calls, this does not check the size of the buffer. A null buffer asks for the count.
pub unsafe fn put_list<T>(
    buffer: *mut T,
    count: *mut c_uint,
    items: impl IntoIterator<Item = T>,
) -> Result<(), Code> {
    let mut written = 0;
    for item in items {
        if !buffer.is_null() {
            unsafe { buffer.add(written).write(item) };
        }
        written += 1;
    }
    unsafe { put(count, written as c_uint) }
}

/// Both kinds of placement are a start and a size.
pub unsafe fn put_placements(
    buffer: *mut [c_uint; 2],
    count: *mut c_uint,
    placements: &Placements,
) -> Result<(), Code> {
    unsafe {
        put_list(
            buffer,
            count,
            placements
                .starts
                .iter()
                .map(|&start| [start, placements.size]),
        )
    }
}

pub fn array<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|n| {
        text.as_bytes()
            .get(n)
            .filter(|_| n + 1 < N)
            .map_or(0, |&byte| byte as c_char)
    })
}

/// Checks the `version` field with which a versioned struct begins, and gives it back.
pub unsafe fn version_of<T>(pointer: *mut T, number: u32) -> Result<u32, Code> {
    let version = unsafe { get(pointer.cast::<u32>()) }?;
    if version == size_of::<T>() as u32 | number << 24 {
        Ok(version)
    } else {
        Err(code::ARGUMENT_VERSION_MISMATCH)
    }
}
