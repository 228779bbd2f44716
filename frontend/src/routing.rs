//! The address that is shown, and following links within the console without a reload.

use leptos::ev;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{Element, HtmlAnchorElement, MouseEvent};

use crate::address;
use crate::prelude::*;

#[derive(Clone, Copy)]
pub struct Route {
    pub pathname: Memo<String>,
    pub search: Memo<String>,
    moved: Trigger,
}

impl Route {
    pub fn provide() -> Self {
        let moved = Trigger::new();
        let part = |read: fn(&web_sys::Location) -> Result<String, JsValue>| {
            Memo::new(move |_| {
                moved.track();
                read(&location()).unwrap_or_default()
            })
        };
        let route = Self {
            pathname: part(web_sys::Location::pathname),
            search: part(web_sys::Location::search),
            moved,
        };
        window_event_listener(ev::popstate, move |_| moved.notify());
        window_event_listener(ev::click, move |event| {
            if let Some(link) = own_link(&event) {
                event.prevent_default();
                route.open(&(link.pathname() + &link.search()));
            }
        });
        provide_context(route);
        route
    }

    pub fn current() -> Self {
        expect_context()
    }

    /// Keeps the scroll position.
    pub fn go(self, to: &str) {
        if to != self.pathname.get_untracked() + &self.search.read_untracked() {
            let _ = window()
                .history()
                .and_then(|history| history.push_state_with_url(&JsValue::NULL, "", Some(to)));
            self.moved.notify();
        }
    }

    pub fn open(self, to: &str) {
        self.go(to);
        window().scroll_to_with_x_and_y(0.0, 0.0);
    }
}

/// The link that was clicked, unless following it is the browser's business.
fn own_link(event: &MouseEvent) -> Option<HtmlAnchorElement> {
    let is_plain = event.button() == 0
        && !(event.ctrl_key() || event.meta_key() || event.shift_key() || event.alt_key());
    let clicked: Element = event.target()?.dyn_into().ok()?;
    let link: HtmlAnchorElement = clicked
        .closest("a[href]:not([download], [target], [rel=external])")
        .ok()??
        .dyn_into()
        .ok()?;
    let is_own = link
        .href()
        .starts_with(&(location().origin().ok()? + &address::of("/")));
    (is_plain && is_own && !event.default_prevented()).then_some(link)
}
