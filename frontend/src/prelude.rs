//! Leptos's prelude, with a `Show`, a `For` and an effect that are compiled once, and not anew for every use.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use leptos::control_flow;
pub use leptos::prelude::*;

#[component(transparent)]
pub fn Show(
    when: impl Fn() -> bool + Send + Sync + 'static,
    #[prop(optional, into)] fallback: ViewFn,
    children: ChildrenFn,
) -> AnyView {
    show(Box::new(when), fallback, children)
}

#[inline(never)]
fn show(
    when: Box<dyn Fn() -> bool + Send + Sync>,
    fallback: ViewFn,
    children: ChildrenFn,
) -> AnyView {
    view! { <control_flow::Show when fallback>{children()}</control_flow::Show> }.into_any()
}

/// The hash of its key, and how to draw it.
type Row = (u64, Box<dyn FnOnce() -> AnyView + Send>);

#[component(transparent)]
pub fn For<T: Send + 'static, K: Hash, V: IntoView + 'static>(
    each: impl Fn() -> Vec<T> + Send + 'static,
    key: impl Fn(&T) -> K + Send + 'static,
    children: impl Fn(T) -> V + Send + Sync + 'static,
) -> AnyView {
    let (children, hasher) = (Arc::new(children), RandomState::new());
    let row = move |item: T| -> Row {
        let children = children.clone();
        (
            hasher.hash_one(key(&item)),
            Box::new(move || children(item).into_any()),
        )
    };
    rows(Box::new(move || each().into_iter().map(&row).collect()))
}

#[inline(never)]
fn rows(each: Box<dyn Fn() -> Vec<Row> + Send>) -> AnyView {
    view! { <control_flow::For each key=|row| row.0 children=|row| row.1() /> }.into_any()
}

/// Runs once the view is drawn, and again whenever something that it read changes.
pub fn effect(work: impl FnMut() + 'static) {
    boxed_effect(Box::new(work));
}

#[inline(never)]
fn boxed_effect(mut work: Box<dyn FnMut()>) {
    Effect::new(move |_| work());
}
