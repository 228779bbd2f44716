//! The form for a new rollout. A dry run first shows what each node would do.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::fleet::{Rollout, RolloutRequest, RolloutState};
use migdeck_shared::preset::Preset;
use migdeck_shared::text;

use super::nodes::{count_nodes, node_list};
use crate::api;
use crate::components::{
    Button, ImportButton, PresetChangeResult, PresetChanges, Section, Select, SelectOption,
    TextField,
};
use crate::state::{AppState, Editor, load_into, use_app};

#[derive(Clone, Copy)]
struct RolloutForm {
    editor: Editor,
    presets: RwSignal<Vec<Preset>>,
    /// Empty until the user chooses one.
    chosen_preset: RwSignal<String>,
    selector: RwSignal<String>,
    nodes_at_once: RwSignal<String>,
    reason: RwSignal<String>,
    /// The answer to the last dry run.
    preview: RwSignal<Option<Rollout>>,
}

impl RolloutForm {
    fn preset(self) -> String {
        let chosen = self.chosen_preset.get();
        match self.presets.read().first() {
            Some(first) if chosen.is_empty() => first.name.clone(),
            _ => chosen,
        }
    }

    fn dry_run(self) -> RolloutRequest {
        RolloutRequest {
            preset: self.preset(),
            selector: self.selector.get(),
            at_once: self.nodes_at_once.get().parse().unwrap_or(0),
            reason: None,
            dry_run: true,
        }
    }

    /// Only what was reviewed may be started, so a change to the form hides the preview.
    fn current_preview(self) -> Option<Rollout> {
        self.preview
            .get()
            .filter(|preview| preview.request == self.dry_run())
    }

    fn start(self) {
        self.send(RolloutRequest {
            dry_run: false,
            reason: Some(self.reason.get_untracked()),
            ..untrack(|| self.dry_run())
        });
    }

    fn send(self, request: RolloutRequest) {
        spawn_local(async move {
            match api::roll_out(&request).await {
                Ok(rollout) => {
                    self.preview.try_set(request.dry_run.then_some(rollout));
                    self.editor.clear_error();
                }
                Err(problem) => self.editor.show_error(problem),
            }
        });
    }
}

#[component]
pub fn NewRollout() -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let changes = PresetChanges::new(editor);
    let form = RolloutForm {
        editor,
        presets: RwSignal::default(),
        chosen_preset: RwSignal::default(),
        selector: RwSignal::default(),
        nodes_at_once: RwSignal::new("2".to_owned()),
        reason: RwSignal::default(),
        preview: RwSignal::default(),
    };
    Effect::new(move || {
        live.last_entry.get();
        load_into(form.presets, api::fleet_presets());
    });
    let options = move || {
        form.presets
            .read()
            .iter()
            .map(|preset| SelectOption::plain(&preset.name))
            .collect::<Vec<_>>()
    };
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        form.send(untrack(|| form.dry_run()));
    };
    let preview = Memo::new(move |_| form.current_preview());
    view! {
        <Section title="New rollout" description="An empty selector means every node.">
            <form
                class="grid grid-cols-2 items-end gap-2.5 md:grid-cols-[2fr_2fr_1fr_auto_auto]"
                on:submit=submit
            >
                <Select
                    label="Preset"
                    options
                    value=move || form.preset()
                    on_change=move |name: String| form.chosen_preset.set(name)
                />
                <TextField
                    label="Label selector"
                    value=form.selector
                    placeholder="rack=a"
                    may_be_empty=true
                />
                <TextField label="At a time" kind="number" value=form.nodes_at_once />
                <button class="button">"Review it"</button>
                <ImportButton changes />
            </form>
            <PresetChangeResult changes />
            {move || preview.get().map(|preview| view! { <Preview form preview /> })}
        </Section>
    }
}

#[component]
fn Preview(form: RolloutForm, preview: Rollout) -> impl IntoView {
    let blocked_count = count_nodes(&preview, RolloutState::Failed);
    let warning = (blocked_count > 0).then(|| {
        let warning = format!(
            "! {} can't take it now. The rollout stops when it comes to one that is blocked.",
            text::count(blocked_count, "node")
        );
        view! { <p class="text-doubt">{warning}</p> }
    });
    let nodes = text::count(preview.nodes.len(), "node");
    let start_label = format!("Roll {} out to {nodes}", preview.request.preset);
    view! {
        {node_list(&preview)}
        {warning}
        <div class="grid items-end gap-2.5 sm:grid-cols-[1fr_auto]">
            <TextField
                label="Reason"
                value=form.reason
                placeholder="For the audit log"
                may_be_empty=true
            />
            <Button class="main" on_press=move || form.start()>
                {start_label}
            </Button>
        </div>
    }
}
