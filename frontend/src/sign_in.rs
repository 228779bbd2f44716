//! The page for someone who is not signed in.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::draft::Objection;

use crate::api;
use crate::header::Brand;
use crate::state::page;
use crate::ui::{Notice, with_code};

#[component]
pub fn SignIn() -> impl IntoView {
    let live = page().live;
    let used_link = || Objection {
        cause: "That link has been used, or has expired.".into(),
        advice: "Get a new one with `migdeck login-link`.".into(),
    };
    let objection = RwSignal::new(location().search().is_ok_and(|search| search.contains("link=used")).then(used_link));
    let token = RwSignal::new(String::new());
    let enter = move |token: Option<String>| {
        spawn_local(async move {
            match api::sign_in(token).await {
                Ok(()) => _ = location().pathname().map(|path| location().replace(&path)),
                Err(problem) => _ = objection.try_set(Some(problem.into())),
            }
        });
    };
    let is_demo = move || live.session.read().as_ref().is_some_and(|session| session.demo);
    view! {
        <main class="mx-auto grid min-h-dvh max-w-sm content-center gap-4 p-4">
            <Brand />
            <h1 class="text-xl font-semibold">"Sign in"</h1>
            <div role="alert" class="empty:hidden">{move || objection.get().map(|about| view! { <Notice about tone="gone" /> })}</div>
            <Show when=is_demo>
                <div class="card grid gap-3 p-4">
                    <p><span class="pill mr-2" data-tone="reserved">"◇ Simulated"</span>"This is the demo. Nothing here touches a real GPU."</p>
                    <button type="button" class="button main" on:click=move |_| enter(None)>"Enter as admin"</button>
                </div>
            </Show>
            <form class="card grid gap-2 p-4" on:submit=move |event| { event.prevent_default(); enter(Some(token.get_untracked())) }>
                <label for="token" class="font-semibold">"Token"</label>
                <input id="token" type="password" class="field font-mono" autocomplete="off" required placeholder="mdk_…" bind:value=token />
                <button class="button" class:main=move || !is_demo()>"Sign in with the token"</button>
            </form>
            <p class="text-dim">{with_code("On the GPU machine, `sudo migdeck login-link` prints a link that signs you in, and `sudo migdeck token create` makes a token.")}</p>
        </main>
    }
}
