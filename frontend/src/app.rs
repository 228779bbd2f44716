//! The root: the sign-in page or the console, and the console's routes.

use leptos::prelude::*;
use leptos_router::components::{Route, Router, Routes};
use leptos_router::path;

use crate::address;
use crate::audit::AuditLog;
use crate::fleet::{Fleet, Rollouts};
use crate::gpus::Gpus;
use crate::header::{Banner, Header};
use crate::layouts::Layouts;
use crate::requests::Requests;
use crate::review::ReviewDialog;
use crate::settings::Settings;
use crate::sign_in::SignIn;
use crate::state::{Page, Status};
use crate::timeline::TimeLine;

#[component]
pub fn App() -> impl IntoView {
    let Page { live, editor, .. } = Page::provide();
    // Someone who is signed out while looking at the console keeps its last picture, under a banner.
    let needs_sign_in = Memo::new(move |_| live.status.get() == Status::SignedOut && !live.has_picture());
    view! {
        <Router base=address::base()>
            <Show when=move || !needs_sign_in.get() fallback=SignIn>
                <div class="flex min-h-dvh flex-col">
                    <header class="z-30 bg-page lg:sticky lg:top-0">
                        <Header />
                        <Banner />
                    </header>
                    <Show when=move || live.has_picture() fallback=|| view! { <main class="p-8 text-dim"><h1>"Waiting for the first reading…"</h1></main> }>
                        <Routes fallback=Home>
                            <Route path=path!("/") view=Home />
                            <Route path=path!("/rollouts") view=Rollouts />
                            <Route path=path!("/layouts") view=Layouts />
                            <Route path=path!("/requests") view=Requests />
                            <Route path=path!("/audit") view=AuditLog />
                            <Route path=path!("/timeline") view=TimeLine />
                            <Route path=path!("/settings") view=Settings />
                        </Routes>
                    </Show>
                </div>
                <ReviewDialog />
                <p class="sr-only" aria-live="polite">{editor.announcement}</p>
            </Show>
        </Router>
    }
}

#[component]
fn Home() -> impl IntoView {
    if address::is_hub() { Fleet().into_any() } else { Gpus().into_any() }
}
