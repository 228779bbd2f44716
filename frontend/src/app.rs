//! The root view: the sign-in page, or the console with its routes.

use leptos::prelude::*;
use leptos_router::StaticSegment;
use leptos_router::components::{FlatRoutes, Route, Router};

use migdeck_shared::api::Role;

use crate::components::{ConnectionBanner, Header, LoadFailureBanner, ReviewDialog};
use crate::navigation::{Navigator, Tab, use_navigator};
use crate::pages::{
    AuditPage, FleetPage, GpusPage, LayoutsPage, LeasesPage, NotFoundPage, RolloutsPage,
    SettingsPage, SignInPage, TimelinePage, UsagePage,
};
use crate::state::{AppState, Live, LoadFailures, Status, use_app};
use crate::{address, browser};

/// The key under which a browser tab remembers that it has shown its first page.
const HAS_STARTED_KEY: &str = "has-started";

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
    LoadFailures::provide();
    let AppState { live, editor, .. } = AppState::provide();
    start_members_on_their_leases(live);
    // A user who is signed out while using the console keeps its last data, under a banner.
    let needs_sign_in = move || live.status.get() == Status::SignedOut && !live.has_snapshot();
    view! {
        <Show when=move || !needs_sign_in() fallback=SignInPage>
            <div class="flex min-h-dvh flex-col">
                <header class="z-30 bg-page lg:sticky lg:top-0">
                    <Header />
                    <ConnectionBanner />
                    <LoadFailureBanner />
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

/// After signing in, a member sees their leases first, unless the address asks for something else.
fn start_members_on_their_leases(live: Live) {
    let navigator = use_navigator();
    Effect::new(move || {
        let Some(session) = live.session.get() else {
            return;
        };
        let has_started = browser::load(HAS_STARTED_KEY).unwrap_or(false);
        browser::save(HAS_STARTED_KEY, &session.actor.is_some());
        let is_member = session
            .actor
            .is_some_and(|actor| actor.role == Role::Member);
        let is_plain_address =
            untrack(|| navigator.is_on(Tab::Home) && navigator.query().is_empty());
        if is_member && !has_started && is_plain_address && address::hub().is_none() {
            navigator.redirect(Tab::Leases.href());
        }
    });
}

/// The Leases tab was once at `/requests`, where it started with all leases.
#[component]
fn FormerLeasesPath() -> impl IntoView {
    let navigator = use_navigator();
    Effect::new(move || {
        let (query, view) = untrack(|| (navigator.query(), navigator.param("view")));
        let view = view.unwrap_or("all".into());
        navigator.redirect(Tab::Leases.href() + &address::updated_query(&query, &[("view", view)]));
    });
}

#[component]
fn TabRoutes() -> impl IntoView {
    view! {
        <FlatRoutes fallback=|| once_loaded(UnmatchedPath)>
            <Route path=StaticSegment(Tab::Home) view=|| once_loaded(HomePage) />
            <Route
                path=StaticSegment(Tab::Rollouts)
                view=|| if_offered(Tab::Rollouts, RolloutsPage)
            />
            <Route path=StaticSegment(Tab::Layouts) view=|| if_offered(Tab::Layouts, LayoutsPage) />
            <Route path=StaticSegment(Tab::Leases) view=|| if_offered(Tab::Leases, LeasesPage) />
            <Route path=StaticSegment("/requests") view=FormerLeasesPath />
            <Route path=StaticSegment(Tab::Usage) view=|| once_loaded(UsagePage) />
            <Route path=StaticSegment(Tab::Audit) view=|| once_loaded(AuditPage) />
            <Route
                path=StaticSegment(Tab::Timeline)
                view=|| if_offered(Tab::Timeline, TimelinePage)
            />
            <Route
                path=StaticSegment(Tab::Settings)
                view=|| if_offered(Tab::Settings, SettingsPage)
            />
        </FlatRoutes>
    }
}

/// The base path without its final slash matches no route, but is the start page too.
#[component]
fn UnmatchedPath() -> impl IntoView {
    let navigator = use_navigator();
    view! {
        <Show when=move || navigator.is_on(Tab::Home) fallback=NotFoundPage>
            <HomePage />
        </Show>
    }
}

#[component]
fn HomePage() -> impl IntoView {
    if address::is_hub() {
        FleetPage().into_any()
    } else {
        GpusPage().into_any()
    }
}

/// A hub and a node have different tabs. The address of a tab that is not offered is "not found".
fn if_offered<V: IntoView + 'static>(tab: Tab, page: fn() -> V) -> AnyView {
    if Tab::offered().contains(&tab) {
        once_loaded(page).into_any()
    } else {
        once_loaded(NotFoundPage).into_any()
    }
}

/// Shows a page once the daemon's first snapshot has arrived.
fn once_loaded<V: IntoView + 'static>(page: fn() -> V) -> impl IntoView {
    let live = use_app().live;
    let waiting = || {
        view! {
            <main class="p-8 text-dim">
                <h1>"Waiting for data from the daemon…"</h1>
            </main>
        }
    };
    view! {
        <Show when=move || live.has_snapshot() fallback=waiting>
            {untrack(page)}
        </Show>
    }
}
