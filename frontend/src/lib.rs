//! migdeck's page: Leptos, rendered in the browser.
#![cfg(target_arch = "wasm32")]

mod address;
mod api;
mod app;
mod browser;

mod components;
mod navigation;
mod pages;
mod state;

use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen(start)]
pub fn start() {
    // After a panic nothing updates any more, and a dead page must never look live.
    std::panic::set_hook(Box::new(|panic| {
        web_sys::console::error_1(&panic.to_string().into());
        browser::element("crashed").inspect(|banner| banner.set_hidden(false));
    }));
    browser::element("loading").inspect(|loading| loading.remove());
    leptos::mount::mount_to_body(app::App);
}
