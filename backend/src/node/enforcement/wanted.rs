//! Works out which device nodes must be restricted, and to whom.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use migdeck_shared::capacity::Lease;
use migdeck_shared::{Code, Gpu, GpuUuid, LeaseId, LiveInstance, Problem};

use crate::host::{Capability, DeviceNode, Host};

/// Who may open one node.
pub(super) struct Restriction {
    pub gpu: GpuUuid,
    pub uids: BTreeSet<u32>,
    /// The leases that it protects.
    pub leases: Vec<LeaseId>,
}

#[derive(Default)]
pub(super) struct Wanted {
    pub restrictions: BTreeMap<DeviceNode, Restriction>,
    /// The leased GPUs whose nodes are not known now. They keep the restrictions that they have.
    pub unknown_gpus: BTreeSet<GpuUuid>,
    /// Why some leases can't be enforced.
    pub problems: Vec<Problem>,
}

impl Wanted {
    /// `leases` are those that are live.
    pub fn of<'a>(host: &Host, gpus: impl Iterator<Item = &'a Gpu>, leases: &[&Lease]) -> Self {
        let leased_gpus = leases.iter().map(|lease| lease.grant.gpu.uuid.clone());
        let mut wanted = Self {
            unknown_gpus: leased_gpus.collect(),
            ..Self::default()
        };
        for gpu in gpus {
            let has_no_reading = gpu.problem.is_some() && gpu.instances.is_empty();
            if !wanted.unknown_gpus.contains(&gpu.id.uuid) || has_no_reading {
                continue;
            }
            if !gpu.read_only
                && let Err(cause) = wanted.add_gpu(host, gpu, leases)
            {
                wanted.problems.push(Problem::new(
                    Code::NoPrivilege,
                    format!("Leases on {} are not enforced: {cause}.", gpu.id),
                    "migdeck needs the host's /proc and /dev. See docs/enforcement.md.",
                ));
                continue;
            }
            wanted.unknown_gpus.remove(&gpu.id.uuid);
        }
        wanted
    }

    fn add_gpu(&mut self, host: &Host, gpu: &Gpu, leases: &[&Lease]) -> io::Result<()> {
        let Some(gpu_minor) = gpu.minor else {
            return Err(io::Error::other("the driver gives no minor number for it"));
        };
        for instance in &gpu.instances {
            self.add_instance(host, gpu, gpu_minor, instance, leases)?;
        }
        let mut on_whole_gpu = leases.to_vec();
        on_whole_gpu.retain(|lease| lease.grant.is_on(&gpu.id.uuid, None));
        if on_whole_gpu.is_empty() || gpu.device(None).is_none() {
            return Ok(());
        }
        if host.driver_resets_gpu_nodes() {
            self.problems.push(Problem::new(
                Code::NoPrivilege,
                format!(
                    "Leases on the whole of {} are not enforced, because the driver would reset \
                     the permissions of /dev/nvidia{gpu_minor}.",
                    gpu.id
                ),
                "Load the nvidia module with NVreg_ModifyDeviceFiles=0. See docs/enforcement.md.",
            ));
            return Ok(());
        }
        self.restrict(host, gpu, host.gpu_node(gpu_minor)?, &on_whole_gpu);
        Ok(())
    }

    /// A process needs the nodes of both its GPU instance and its compute instance. So the GPU
    /// instance's node stays as it is while any of its compute instances is open to everyone.
    fn add_instance(
        &mut self,
        host: &Host,
        gpu: &Gpu,
        gpu_minor: u32,
        instance: &LiveInstance,
        leases: &[&Lease],
    ) -> io::Result<()> {
        let mut on_instance = leases.to_vec();
        on_instance.retain(|lease| lease.grant.is_on(&gpu.id.uuid, Some(&instance.place)));
        if on_instance.is_empty() {
            return Ok(());
        }
        let node_of = |compute| {
            host.capability_node(Capability {
                gpu_minor,
                instance: instance.id,
                compute,
            })
        };
        let mut are_all_restricted = true;
        for compute in &instance.compute {
            let mut on_compute = on_instance.clone();
            on_compute.retain(|lease| lease.grant.compute.is_none_or(|at| at == compute.geometry));
            are_all_restricted &= self.restrict(host, gpu, node_of(Some(compute.id))?, &on_compute);
        }
        if are_all_restricted {
            self.restrict(host, gpu, node_of(None)?, &on_instance);
        }
        Ok(())
    }

    /// Restricts a node to the owners of `leases`. It returns false if there are none, or if one
    /// has no account, because that owner would be locked out.
    fn restrict(&mut self, host: &Host, gpu: &Gpu, node: DeviceNode, leases: &[&Lease]) -> bool {
        if leases.is_empty() {
            return false;
        }
        let mut uids = BTreeSet::new();
        for lease in leases {
            let Some(uid) = lease.owner.uid else {
                self.problems.push(Problem::new(
                    Code::NoPrivilege,
                    format!(
                        "The lease {} is not enforced, because its owner has no Unix account.",
                        lease.id
                    ),
                    "Release it, and request it again for a user who has one.",
                ));
                return false;
            };
            uids.insert(uid);
            // A lease that was requested under sudo is also for the account that ran sudo.
            if uid == 0
                && let Some((own_uid, _, _)) = host.account(&lease.owner.name)
            {
                uids.insert(own_uid);
            }
        }
        let restriction = Restriction {
            gpu: gpu.id.uuid.clone(),
            uids,
            leases: leases.iter().map(|lease| lease.id.clone()).collect(),
        };
        self.restrictions.insert(node, restriction);
        true
    }
}
