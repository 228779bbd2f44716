//! Kubernetes resources, such as `cpu` or `nvidia.com/mig-1g.5gb`, and amounts of them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// The amount of each resource, in thousandths.
pub type Amounts = BTreeMap<String, i64>;
/// One whole unit of a resource, in thousandths.
pub const ONE: i64 = 1000;
/// Followed by a profile, this names the resource for instances of that profile.
pub const INSTANCE_PREFIX: &str = "nvidia.com/mig-";

pub fn is_instance(resource: &str) -> bool {
    resource.starts_with(INSTANCE_PREFIX)
}

/// Whether it is a whole GPU or an instance. Other `nvidia.com` resources are network devices.
pub fn is_gpu(resource: &str) -> bool {
    is_instance(resource) || resource.starts_with("nvidia.com/gpu")
}

/// Leaves out the resources whose amount is zero.
pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    quantities
        .into_iter()
        .flatten()
        .map(|(resource, quantity)| (resource.clone(), thousandths(quantity)))
        .filter(|(_, amount)| *amount != 0)
        .collect()
}

pub fn add(total: &mut Amounts, more: &Amounts) {
    for (resource, amount) in more {
        let sum = total.entry(resource.clone()).or_default();
        *sum = sum.saturating_add(*amount);
    }
}

/// Raises each amount to at least its amount in `minimum`.
pub fn raise_to(amounts: &mut Amounts, minimum: &Amounts) {
    for (resource, &least) in minimum {
        let amount = amounts.entry(resource.clone()).or_insert(least);
        *amount = least.max(*amount);
    }
}

/// Reads a quantity such as `250m` or `2Gi`. The API server has checked its syntax.
pub fn thousandths(Quantity(text): &Quantity) -> i64 {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let factor = match suffix {
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "T" => 1e12,
        "P" => 1e15,
        "E" => 1e18,
        "Ki" => 1024f64,
        "Mi" => 1024f64.powi(2),
        "Gi" => 1024f64.powi(3),
        "Ti" => 1024f64.powi(4),
        "Pi" => 1024f64.powi(5),
        "Ei" => 1024f64.powi(6),
        _ => 1.0,
    };
    (number.parse::<f64>().unwrap_or(0.0) * factor * ONE as f64).round() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_thousandths() {
        for (text, expected) in [
            ("250m", 250),
            ("2", 2000),
            ("1Ki", 1_024_000),
            ("1k", 1_000_000),
            ("1.5G", 1_500_000_000_000),
            ("1e3", 1_000_000),
        ] {
            assert_eq!(thousandths(&Quantity(text.into())), expected, "{text}");
        }
    }
}
