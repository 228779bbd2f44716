//! Leases and queued changes while the store, a hook or Slurm is slow or failing.
