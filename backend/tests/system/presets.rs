//! Presets through the API.

use serde_json::{Value, json};

use crate::daemon::{Daemon, token};
use crate::rig::Rig;

const FILE: &str = "\u{feff}version: v1\r
mig-configs:\r
  all-balanced: [{devices: all, mig-enabled: true, mig-devices: {4g.24gb: 1}}]\r
  'for: others': [{devices: [0, 9], device-filter: '0x233010DE:0x16C110DE', mig-enabled: true, mig-devices: {7g.80gb: 1}}]\r
";

#[test]
fn an_import_is_whole_or_nothing_and_its_export_gives_the_same_presets() {
    let rig = Rig::new(&["a30"]);
    let (daemon, token) = (Daemon::start(&rig, &[]), token(&rig, "operator"));
    let import = |text: &str, replace: bool| {
        daemon.post(
            &token,
            "/api/v1/presets",
            &json!({"kind": "import", "file": "site.yaml", "text": text, "replace": replace}),
        )
    };
    let listed = || -> Vec<Value> {
        daemon
            .get(&token, "/api/v1/presets")
            .1
            .as_array()
            .unwrap()
            .iter()
            .map(|preset| json!([preset["name"], preset["entries"]]))
            .collect()
    };
    let generated = listed();
    assert_eq!(
        import(&FILE.replace("80gb: 1", "80gb: one"), false).1["message"],
        "site.yaml, line 4: the count of 7g.80gb must be a whole number, 0 or more."
    );
    assert_eq!(listed(), generated);

    assert_eq!(
        import(FILE, false).1["summary"],
        "Imported 2 presets from site.yaml"
    );
    let imported = listed();
    assert_eq!(
        (imported.len(), &imported[0][1][0]["goal"]["counts"]),
        (generated.len() + 1, &json!({"4g.24gb": 1}))
    );
    assert_eq!(import(FILE, false).0, 200, "the same again is no conflict");
    let other = FILE.replace("4g.24gb", "2g.12gb");
    assert_eq!(
        (import(&other, false).1["message"].as_str(), listed()),
        (
            Some("A different preset named all-balanced already exists."),
            imported.clone()
        )
    );
    let yaml = daemon
        .request(reqwest::Method::GET, "/api/v1/presets/export")
        .bearer_auth(&token)
        .send()
        .unwrap()
        .text()
        .unwrap();
    assert!(
        import(&other, true).1["summary"]
            .as_str()
            .unwrap()
            .ends_with("replacing all-balanced (4g.24gb)")
    );

    assert_eq!(import(&yaml, true).0, 200);
    assert!(
        imported.iter().all(|preset| listed().contains(preset)) && listed().len() == imported.len()
    );
    rig.piping(&yaml, &["apply", "-f", "-", "-c", "all-balanced"])
        .succeeded();
    assert_eq!(rig.shown(0), "4g.24gb@0");
}

#[test]
fn a_preset_that_could_not_be_exported_is_refused() {
    let rig = Rig::new(&["a30"]);
    let (daemon, token) = (Daemon::start(&rig, &[]), token(&rig, "operator"));
    let counts = |mode: &str, name: &str| json!([{"mode": mode, "goal": {"kind": "counts", "counts": {name: 1}}}]);
    for (name, entries, words) in [
        (" ", counts("on", "1g.6gb"), "not a valid preset name"),
        ("a\nb", counts("on", "1g.6gb"), "not a valid preset name"),
        ("a", json!([]), "is not valid"),
        ("a", counts("off", "1g.6gb"), "is not valid"),
        ("a", counts("on", "small"), "not a profile name"),
    ] {
        let problem = daemon
            .post(
                &token,
                "/api/v1/presets",
                &json!({"kind": "save", "name": name, "entries": entries}),
            )
            .1;
        assert!(
            problem["message"].as_str().unwrap().contains(words),
            "{problem}"
        );
    }
    assert_eq!(
        daemon
            .post(
                &token,
                "/api/v1/presets",
                &json!({"kind": "remove", "name": "all-balanced"})
            )
            .0,
        404
    );
    assert_eq!(
        daemon.get(&token, "/api/v1/presets/export?name=none").0,
        404
    );
}

#[test]
fn several_presets_are_removed_together_or_not_at_all() {
    let rig = Rig::new(&["a30"]);
    let (daemon, token) = (Daemon::start(&rig, &[]), token(&rig, "operator"));
    let change = |body: Value| daemon.post(&token, "/api/v1/presets", &body);
    let remove = |names: &[&str]| change(json!({"kind": "remove_many", "names": names}));
    change(json!({"kind": "import", "file": "site.yaml", "text": FILE}));

    assert_eq!(remove(&["for: others", "missing"]).0, 404);
    assert_eq!(remove(&[]).0, 400);
    assert_eq!(remove(&["all-balanced"; 501]).0, 400);
    assert_eq!(
        remove(&["for: others", "all-balanced"]).1["summary"],
        "Removed 2 presets: all-balanced and for: others"
    );
    assert!(rig.store().presets().unwrap().is_empty());
}
