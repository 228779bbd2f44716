//! Keeps the answer to a request current, while the request follows the address.

use gloo_timers::future::TimeoutFuture;
use leptos::prelude::*;
use leptos::task::spawn_local_scoped_with_cancellation;
use migdeck_shared::{Code, Problem};

use super::use_app;

const RETRY_PAUSE_MS: u32 = 3000;

pub struct Polled<T> {
    /// The last answer. It stays until the next request is answered, so that nothing flickers.
    pub value: RwSignal<Option<T>>,
    pub problem: RwSignal<Option<Problem>>,
    /// Whether the current request has had no answer yet.
    pub is_loading: RwSignal<bool>,
    retry: Trigger,
}

// Deriving these would require `T` to be `Copy`.
impl<T> Clone for Polled<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Polled<T> {}

impl<T: Send + Sync + 'static> Polled<T> {
    /// Sends `request` whenever it changes, and again after each pause that `pause_ms` gives.
    pub fn new<R, F>(
        request: Memo<Option<R>>,
        fetch: impl Fn(R) -> F + Copy + 'static,
        pause_ms: impl Fn(&R) -> Option<u32> + Copy + 'static,
    ) -> Self
    where
        R: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T, Problem>> + 'static,
    {
        let live = use_app().live;
        let polled = Self {
            value: RwSignal::new(None),
            problem: RwSignal::new(None),
            is_loading: RwSignal::new(true),
            retry: Trigger::new(),
        };
        Effect::new(move || polled.is_loading.set(request.read().is_some()));
        Effect::new(move || {
            polled.retry.track();
            match request.get() {
                // The task is cancelled when this effect runs again, and when the user leaves the
                // page. So a late answer never replaces a newer one.
                Some(request) if live.is_live() => {
                    spawn_local_scoped_with_cancellation(polled.poll(request, fetch, pause_ms));
                }
                Some(_) => {}
                None => {
                    polled.value.set(None);
                    polled.problem.set(None);
                }
            }
        });
        polled
    }

    pub fn retry(self) {
        self.retry.notify();
    }

    /// Reads from the last answer.
    pub fn with<U>(self, read: impl FnOnce(&T) -> U) -> Option<U> {
        self.value.read().as_ref().map(read)
    }

    async fn poll<R: Clone, F: Future<Output = Result<T, Problem>>>(
        self,
        request: R,
        fetch: impl Fn(R) -> F,
        pause_ms: impl Fn(&R) -> Option<u32>,
    ) {
        loop {
            let answer = untrack(|| fetch(request.clone())).await;
            let is_first = self.is_loading.get_untracked();
            let pause = match &answer {
                Err(problem) if problem.code == Code::Unreachable => Some(RETRY_PAUSE_MS),
                // The daemon would refuse the same request again.
                Err(_) if is_first => None,
                _ => untrack(|| pause_ms(&request)),
            };
            self.problem.set(answer.as_ref().err().cloned());
            // After a failure, only an answer to this same request may stay.
            if answer.is_ok() || is_first {
                self.value.set(answer.ok());
            }
            self.is_loading.set(false);
            match pause {
                Some(ms) => TimeoutFuture::new(ms).await,
                None => return,
            }
        }
    }
}
