//! GPUs, as nvidia-smi, CUDA and migdeck itself name them.

use super::{MAX_QUOTED_CHARS, uuid};
use crate::limits::{MAX_GPUS, check_length};
use crate::{Code, Gpu, Problem, text};

/// Whether the text names every GPU.
pub fn is_all(written: &str) -> bool {
    written.trim().eq_ignore_ascii_case("all")
}

/// Whether the text is an index, a PCI bus id or enough of a UUID to mean one GPU on any node. This
/// is for options that are read before the GPUs are known.
pub fn identifies_one_gpu(written: &str) -> bool {
    let is_uuid = written.starts_with("GPU-") && written.len() >= "GPU-12345678".len();
    is_uuid || parse_index(written).is_some() || PciAddress::parse(written).is_some()
}

/// The GPUs that `written` names, each once and in the order of `gpus`. There is at least one.
///
/// It is `all`, or a list with commas. An item is an index, a range of indices such as `0-3`, a PCI
/// bus id, a UUID, or the start of a UUID.
pub fn find_gpus<'a>(gpus: &'a [Gpu], written: &str) -> Result<Vec<&'a Gpu>, Problem> {
    if is_all(written) && !gpus.is_empty() {
        return Ok(gpus.iter().collect());
    }
    let items: Vec<&str> = written
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .collect();
    if items.is_empty() {
        return Err(not_found(gpus, "No GPU is named.".into()));
    }
    check_length("GPUs in a list", items.len(), MAX_GPUS)?;
    let mut indices = Vec::new();
    for item in items {
        match parse_range(item) {
            Some(range) => {
                for index in range {
                    indices.push(find_one(gpus, &index.to_string())?.id.index);
                }
            }
            None => indices.push(find_one(gpus, item)?.id.index),
        }
    }
    let is_named = |gpu: &&Gpu| indices.contains(&gpu.id.index);
    Ok(gpus.iter().filter(is_named).collect())
}

/// Like [`find_gpus`], where only one GPU may be named.
pub fn find_gpu<'a>(gpus: &'a [Gpu], written: &str) -> Result<&'a Gpu, Problem> {
    match find_gpus(gpus, written)?[..] {
        [only] => Ok(only),
        ref several => Err(Problem::bad_request(
            format!(
                "\"{written:.MAX_QUOTED_CHARS$}\" names {}, but only one GPU can be given here.",
                list_of(several.iter().copied())
            ),
            "Name one GPU at a time.",
        )),
    }
}

fn find_one<'a>(gpus: &'a [Gpu], written: &str) -> Result<&'a Gpu, Problem> {
    let index = parse_index(written);
    let address = PciAddress::parse(written);
    let is_named = |gpu: &&Gpu| {
        let own_address = gpu.pci_bus_id.as_deref().and_then(PciAddress::parse);
        index == Some(gpu.id.index)
            || (address.is_some() && address == own_address)
            || uuid::is_start_of(written, &gpu.id.uuid, "gpu-")
    };
    let matching: Vec<&Gpu> = gpus.iter().filter(is_named).collect();
    match matching[..] {
        [only] => Ok(only),
        [] => {
            let name = index.map_or(written.to_owned(), |index| index.to_string());
            let message = format!("There is no GPU {name:.MAX_QUOTED_CHARS$}.");
            Err(not_found(gpus, message))
        }
        _ => Err(Problem::bad_request(
            format!("\"{written}\" matches {}.", list_of(matching)),
            "Give the index, or more of the UUID.",
        )),
    }
}

/// Reads `3`, `GPU 3` or `gpu3`.
fn parse_index(written: &str) -> Option<u32> {
    let lowercase = written.to_ascii_lowercase();
    let number = lowercase.strip_prefix("gpu").unwrap_or(&lowercase);
    number.trim_start().parse().ok()
}

fn parse_range(written: &str) -> Option<std::ops::RangeInclusive<u8>> {
    let (first, last) = written.split_once('-')?;
    let range = first.parse().ok()?..=last.parse().ok()?;
    (!range.is_empty()).then_some(range)
}

fn not_found(gpus: &[Gpu], message: String) -> Problem {
    let remedy = match gpus {
        [] => "This node has no GPUs.".to_owned(),
        _ => format!(
            "This node has {}. Name a GPU by its index, UUID or PCI bus id.",
            list_of(gpus)
        ),
    };
    Problem::new(Code::NotFound, message, remedy)
}

fn list_of<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> String {
    text::gpus(gpus.into_iter().map(|gpu| gpu.id.index))
}

#[derive(PartialEq, Eq)]
struct PciAddress {
    domain: u32,
    bus: u32,
    device: u32,
    function: u32,
}

impl PciAddress {
    /// Reads nvidia-smi's `00000000:3B:00.0`, sysfs's `0000:3b:00.0` or lspci's `3b:00.0`. The
    /// function may be left out, as in the kernel's Xid messages.
    fn parse(written: &str) -> Option<Self> {
        let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
        let (rest, function) = written.split_once('.').unwrap_or((written, "0"));
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.rsplit_once(':').unwrap_or(("0", rest));
        // `0:1` is how Docker names a MIG device.
        if bus.len() != 2 || device.len() != 2 {
            return None;
        }
        Some(Self {
            domain: hex(domain)?,
            bus: hex(bus)?,
            device: hex(device)?,
            function: hex(function)?,
        })
    }
}
