use migdeck_shared::{Goal, Gpu, GpuId, Mig, Mode};

use super::{Config, Scope};

const CLEAN: &str = "\
version: v1
mig-configs:
  mixed:
    - devices: [0]
      mig-enabled: true
      mig-devices:
        \"1g.5gb\": 2
        \"3g.20gb\": 1
";

/// An A100, an A30, and a card without MIG.
fn gpus() -> Vec<Gpu> {
    let mig_on = Some(Mig::settled(Mode::On));
    vec![
        gpu(0, "A100", 0x20B0_10DE, mig_on),
        gpu(1, "A30", 0x20B7_10DE, mig_on),
        gpu(2, "T4", 0x1EB8_10DE, None),
    ]
}

fn gpu(index: u32, name: &str, pci_id: u32, mig: Option<Mig>) -> Gpu {
    Gpu {
        id: GpuId {
            node: String::new(),
            uuid: index.to_string().into(),
            index,
            name: name.into(),
        },
        pci_id,
        pci_subsystem_id: 0x1111_10DE,
        mig,
        ..Gpu::default()
    }
}

/// The requests and warnings of a file, or its error, as one line of text.
fn read(text: &str, selected: Option<&str>) -> String {
    match Config::parse("f.yaml", text, selected)
        .and_then(|config| config.requests(&gpus(), Scope::Everything))
    {
        Ok((requests, warnings)) => {
            let asked = requests.iter().map(|request| {
                let Some(Goal::Counts { counts }) = &request.goal else {
                    panic!("{request:?}")
                };
                format!("{} {} {counts:?}", request.gpu, request.mode.unwrap())
            });
            asked.chain(warnings).collect::<Vec<_>>().join("; ")
        }
        Err(problem) => problem.to_string(),
    }
}

fn entries(entries: &str) -> String {
    read(
        &format!("version: v1\nmig-configs:\n  only:\n{entries}"),
        None,
    )
}

#[test]
fn every_form_of_a_file_gives_the_clean_files_result() {
    let indented = |by: usize| {
        CLEAN
            .lines()
            .map(|line| format!("{}{line}\n", " ".repeat(by)))
            .collect::<String>()
    };
    let json = concat!(
        r#"{"version":"v1","mig-configs":{"mixed":[{"devices":[0],"mig-enabled":true,"#,
        r#""mig-devices":{"1g.5gb":2,"3g.20gb":1}}]}}"#
    );
    let config_map = "kind: ServiceAccount\n---\nkind: ConfigMap\ndata:\n  config.yaml: |\n";
    let helm_values = "migManager:\n  config:\n    data:\n      config.yaml: |-\n";
    let anchor = "version: v1\nmig-configs:\n  base:\n    - &base \
                  {devices: all, mig-enabled: true, mig-devices: {1g.5gb: 2, 3g.20gb: 1}}\n";
    for form in [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN
            .replace(": 2", ": \"2\"  # two")
            .replace("true", "'True'")
            .replace("[0]", "[\"0\"]"),
        json.to_owned(),
        format!("{config_map}{}---\n", indented(4)),
        format!("{helm_values}{}", indented(8)),
        format!("{anchor}  mixed:\n    - devices: [0]\n      <<: *base\n"),
        format!("{anchor}  mixed:\n    - <<: *base\n      devices: [0]\n"),
    ] {
        assert_eq!(
            read(&form, Some("mixed")),
            r#"0 on {"1g.5gb": 2, "3g.20gb": 1}"#,
            "{form}"
        );
    }
}

#[test]
fn the_last_entry_wins_and_a_card_without_mig_is_skipped_unless_it_is_named() {
    assert_eq!(
        entries(
            "  - {devices: all, mig-enabled: true, mig-devices: {}}\n  \
             - {devices: [1, 2], mig-enabled: false}"
        ),
        "0 on {}; 1 off {}"
    );
    assert!(
        entries("  - {devices: [2], mig-enabled: true, mig-devices: {}}")
            .starts_with("f.yaml, line 4, GPU 2: The T4 does not support MIG.")
    );
}

#[test]
fn filters_select_by_pci_id() {
    let filtered = |filter: &str| {
        entries(&format!(
            "  - {{devices: all, mig-enabled: false, device-filter: {filter}}}"
        ))
    };
    for filter in [
        "\"0x20B710DE\"",
        "0x20b710de",
        "[\"0x233010DE\", \"0x20B710DE:0x111110DE\"]",
    ] {
        assert_eq!(filtered(filter), "1 off {}", "{filter}");
    }
    assert_eq!(
        filtered("\"0x20B710DE:0x222210DE\""),
        "f.yaml, line 4: the device-filter selects no GPU here."
    );
    for filter in ["A30", "\"0x20B7\""] {
        assert!(
            filtered(filter).contains("\"0x20B710DE\" (A30)"),
            "{filter}"
        );
    }
}

#[test]
fn what_is_passed_over_is_warned_of() {
    assert_eq!(
        read(&format!("{CLEAN}        \"1g.5gb\": 3\n"), None),
        "0 on {\"1g.5gb\": 3, \"3g.20gb\": 1}; \
         f.yaml, line 9: 1g.5gb is also on line 7, and this one wins."
    );
    assert_eq!(
        entries("  - {devices: [0, 9], mig-enabled: false}"),
        "0 off {}; f.yaml, line 4: there is no GPU 9 here."
    );
}

#[test]
fn an_error_gives_the_line_the_cause_and_the_remedy() {
    let embedded = format!(
        "data:\n  config.yaml: |\n{}",
        CLEAN
            .replace(": 2", ": two")
            .lines()
            .map(|line| format!("    {line}\n"))
            .collect::<String>()
    );
    for (text, expected) in [
        (
            CLEAN.replace("mig-enabled", "mig_enabled"),
            "f.yaml, line 5: mig_enabled is not a known key. Did you mean mig-enabled?",
        ),
        (
            CLEAN.replace(": 2", ": -2"),
            "f.yaml, line 7: the count of 1g.5gb must be a whole number, 0 or more.",
        ),
        (
            CLEAN.replace(": 2", ": 2.5"),
            "f.yaml, line 7: the count of 1g.5gb must be a whole number",
        ),
        (embedded, "f.yaml, line 9: the count of 1g.5gb"),
        (
            CLEAN.replace("3g.20gb", "1G.5GB"),
            "f.yaml, line 8: 1G.5GB is the same profile as 1g.5gb on line 7.",
        ),
        (
            CLEAN.replace("3g.20gb", "3g"),
            "f.yaml, line 8: \"3g\" is not a profile name.",
        ),
        (
            CLEAN.replace("true", "false"),
            "f.yaml, line 7: 1g.5gb is asked for with mig-enabled: false.",
        ),
        (
            CLEAN.replace("[0]", "0"),
            "f.yaml, line 4: devices must be all, or a list of GPU indices.",
        ),
        (
            CLEAN.replace("v1", "v2"),
            "f.yaml, line 1: the version must be v1.",
        ),
        (
            CLEAN.replace("      mig-enabled", "\tmig-enabled"),
            "f.yaml, line 5: this is not valid YAML",
        ),
        (
            CLEAN.lines().take(6).collect::<Vec<_>>().join("\n"),
            "f.yaml, line 4: this entry has no mig-devices.",
        ),
        (
            format!("{CLEAN}  other: []\n"),
            "f.yaml has several configs. Choose one with -c: mixed or other.",
        ),
        (String::new(), "f.yaml has no mig-configs."),
        ("[".repeat(500), "f.yaml, line 1: this is not valid YAML"),
    ] {
        assert!(
            read(&text, None).starts_with(expected),
            "{}\nshould start with\n{expected}",
            read(&text, None)
        );
    }
    assert_eq!(
        read(CLEAN, Some("mixd")),
        "f.yaml has no config mixd. Did you mean mixed? It has mixed."
    );
    assert!(
        read(&format!("{CLEAN}---\n{CLEAN}"), Some("mixed"))
            .starts_with("f.yaml has mixed in several documents")
    );
}

#[test]
fn aliases_that_multiply_are_refused_at_once() {
    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    assert!(
        read(
            &format!("a0: &a0 [x]\n{}", levels.collect::<String>()),
            None
        )
        .contains("this is not valid YAML")
    );
}
