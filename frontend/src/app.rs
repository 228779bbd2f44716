//! The root: the sign-in page or the console, and the console's routes.

use crate::address;
use crate::audit::AuditLog;
use crate::fleet::{Fleet, Rollouts};
use crate::gpus::Gpus;
use crate::header::{Banner, Header};
use crate::layouts::Layouts;
use crate::prelude::*;
use crate::requests::Requests;
use crate::review::ReviewDialog;
use crate::routing::Route;
use crate::settings::Settings;
use crate::sign_in::SignIn;
use crate::state::{Page, Status};
use crate::timeline::TimeLine;

#[component]
pub fn App() -> impl IntoView {
    let route = Route::provide();
    let Page { live, editor, .. } = Page::provide();
    // Someone who is signed out while looking at the console keeps its last picture, under a banner.
    let needs_sign_in =
        Memo::new(move |_| live.status.get() == Status::SignedOut && !live.has_picture());
    view! {
        <Show when=move || !needs_sign_in.get() fallback=SignIn>
            <div class="flex min-h-dvh flex-col">
                <header class="z-30 bg-page lg:sticky lg:top-0">
                    <Header />
                    <Banner />
                </header>
                <Show when=move || live.has_picture() fallback=|| view! { <main class="p-8 text-dim"><h1>"Waiting for the first reading…"</h1></main> }>
                    {move || view_at(&route.pathname.get())}
                </Show>
            </div>
            <ReviewDialog />
            <p class="sr-only" aria-live="polite">{editor.announcement}</p>
        </Show>
    }
}

fn view_at(pathname: &str) -> AnyView {
    match pathname
        .strip_prefix(&address::base())
        .unwrap_or_default()
        .trim_end_matches('/')
    {
        "/rollouts" => Rollouts().into_any(),
        "/layouts" => Layouts().into_any(),
        "/requests" => Requests().into_any(),
        "/audit" => AuditLog().into_any(),
        "/timeline" => TimeLine().into_any(),
        "/settings" => Settings().into_any(),
        _ if address::is_hub() => Fleet().into_any(),
        _ => Gpus().into_any(),
    }
}
