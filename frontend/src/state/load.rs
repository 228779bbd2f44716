//! Loads data that is not on the stream into a page's signal, in the background.
//!
//! The page may have gone by the time that the answer comes. The answer is then dropped.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::Problem;

use super::Editor;

/// For data that is polled. A failure is only logged, and `target` keeps its last value.
pub fn load_into<T: Send + Sync + 'static>(
    target: RwSignal<T>,
    request: impl Future<Output = Result<T, Problem>> + 'static,
) {
    spawn_local(async move {
        match request.await {
            Ok(value) => {
                target.try_set(value);
            }
            Err(problem) => leptos::logging::log!("A refresh failed: {}", problem.message),
        }
    });
}

/// Like `load_into`, but shows a failure to the user.
pub fn load_or_show_error<T: Send + Sync + 'static>(
    editor: Editor,
    target: RwSignal<T>,
    request: impl Future<Output = Result<T, Problem>> + 'static,
) {
    spawn_local(async move {
        match request.await {
            Ok(value) => {
                target.try_set(value);
            }
            Err(problem) => editor.show_error(problem),
        }
    });
}
