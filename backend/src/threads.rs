pub fn start(job: impl FnOnce() + Send + 'static) -> bool {
    crate::runtime::spawn_blocking(job).is_ok()
}
