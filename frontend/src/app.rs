//! The root: the sign-in page or the console, and the console's routes.

use leptos::prelude::*;
use leptos_router::StaticSegment;
use leptos_router::components::{FlatRoutes, Route, Router};

use crate::address;
use crate::components::header::{Banner, Header};
use crate::components::review::ReviewDialog;
use crate::navigation::{Navigator, Tab};
use crate::pages::audit::AuditLog;
use crate::pages::fleet::Fleet;
use crate::pages::gpus::Gpus;
use crate::pages::layouts::Layouts;
use crate::pages::requests::Requests;
use crate::pages::rollouts::Rollouts;
use crate::pages::settings::Settings;
use crate::pages::sign_in::SignIn;
use crate::pages::timeline::TimeLine;
use crate::state::{Page, Status, page};

#[component]
pub fn App() -> impl IntoView {
    view! {
        <Router base=address::base()>
            <Root />
        </Router>
    }
}

#[component]
fn Root() -> impl IntoView {
    Navigator::provide();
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
                <TabRoutes />
            </div>
            <ReviewDialog />
            <p class="sr-only" aria-live="polite">
                {editor.announcement}
            </p>
        </Show>
    }
}

#[component]
fn TabRoutes() -> impl IntoView {
    view! {
        <FlatRoutes fallback=|| once_loaded(Home)>
            <Route path=StaticSegment(Tab::Home) view=|| once_loaded(Home) />
            <Route path=StaticSegment(Tab::Rollouts) view=|| once_loaded(Rollouts) />
            <Route path=StaticSegment(Tab::Layouts) view=|| once_loaded(Layouts) />
            <Route path=StaticSegment(Tab::Requests) view=|| once_loaded(Requests) />
            <Route path=StaticSegment(Tab::Audit) view=|| once_loaded(AuditLog) />
            <Route path=StaticSegment(Tab::Timeline) view=|| once_loaded(TimeLine) />
            <Route path=StaticSegment(Tab::Settings) view=|| once_loaded(Settings) />
        </FlatRoutes>
    }
}

#[component]
fn Home() -> impl IntoView {
    if address::is_hub() {
        Fleet().into_any()
    } else {
        Gpus().into_any()
    }
}

/// Shows a tab once the daemon's first snapshot has arrived.
fn once_loaded<V: IntoView + 'static>(tab: fn() -> V) -> impl IntoView {
    let live = page().live;
    let waiting = || {
        view! {
            <main class="p-8 text-dim">
                <h1>"Waiting for the first reading…"</h1>
            </main>
        }
    };
    view! {
        <Show when=move || live.has_picture() fallback=waiting>
            {untrack(tab)}
        </Show>
    }
}
