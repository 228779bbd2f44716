//! A hub over a list of daemons: its routes, relaying, one audit log, and rollouts.

use migdeck_sim::{Effect, Fault};
use reqwest::Method;
use serde_json::{Value, json};

use crate::daemon::{Daemon, answer, token};
use crate::rig::{Rig, eventually};
use crate::routes::described;

struct Hub {
    daemon: Daemon,
    rig: Rig,
    nodes: Vec<(Daemon, Rig)>,
    operator: String,
}

impl Hub {
    /// The first node has TLS. The last is in another rack.
    fn over(gpus: &[&str]) -> Self {
        let start = |(n, gpu): (usize, &&str)| {
            let rig = Rig::new(&[gpu]);
            (
                Daemon::start(&rig, if n == 0 { &["--tls-self-signed"] } else { &[] }),
                rig,
            )
        };
        let (rig, nodes) = (
            Rig::new(&[]),
            Vec::from_iter(gpus.iter().enumerate().map(start)),
        );
        let table = |(n, (daemon, rig)): (usize, &(Daemon, Rig))| {
            let pin = daemon.greeting["fingerprint"]
                .as_str()
                .map(|digits| format!("fingerprint = '{digits}'"))
                .unwrap_or_default();
            format!(
                "[n{n}]\nurl = '{}'\ntoken = '{}'\nlabels.rack = '{}'\n{pin}\n",
                daemon.origin,
                token(rig, "admin"),
                if n + 1 == gpus.len() { "b" } else { "a" }
            )
        };
        std::fs::write(
            rig.path("nodes.toml"),
            nodes.iter().enumerate().map(table).collect::<String>(),
        )
        .unwrap();
        let hub = Self {
            daemon: Self::start(&rig),
            operator: token(&rig, "operator"),
            rig,
            nodes,
        };
        eventually("the nodes", || {
            (hub.names("state=ready").len() == gpus.len()).then_some(())
        });
        hub
    }

    fn start(rig: &Rig) -> Daemon {
        Daemon::spawn(&mut rig.command(&["hub", "--nodes", "nodes.toml"]))
    }

    fn get(&self, path: &str) -> Value {
        self.daemon.get(&self.operator, path).1
    }

    fn names(&self, query: &str) -> Vec<String> {
        self.get(&format!("/api/v1/fleet?{query}"))["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["name"].as_str().unwrap().into())
            .collect()
    }

    fn roll_out(&self, selector: &str, dry_run: bool) -> Value {
        let (status, rollout) = self.daemon.post(
            &self.operator,
            "/api/v1/rollouts",
            &json!({"preset": "all-1g.6gb", "selector": selector, "at_once": 1, "dry_run": dry_run}),
        );
        assert_eq!(status, 200, "{rollout}");
        rollout
    }

    /// The rollout's state, then each node's.
    fn ended(&self) -> String {
        eventually("the end", || {
            Some(states(&self.get("/api/v1/rollouts")[0]))
                .filter(|states| !states.contains("running"))
        })
    }
}

fn states(rollout: &Value) -> String {
    Vec::from_iter(
        [rollout]
            .into_iter()
            .chain(rollout["nodes"].as_array().unwrap())
            .map(|it| it["state"].as_str().unwrap()),
    )
    .join(" ")
}

#[test]
fn the_fleet_is_searched_and_says_where_a_profile_would_fit() {
    let hub = Hub::over(&[
        "h100: 7g.80gb@0",
        "h100: 2g.20gb@0!",
        "h100: 3g.40gb@4",
        "a30: 4g.24gb@0!",
    ]);
    assert_eq!(hub.names("fits=3G.40GB"), ["n2", "n1", "n0"]);
    assert_eq!(
        ["model=A30", "label=rack!=a", "text=PYTHON+a30", "offset=3"].map(|query| hub.names(query)),
        [["n3"]; 4]
    );
    assert_eq!(hub.names("free=5"), ["n1"]);
    assert_eq!(hub.get("/api/v1/fleet?label=rack:a")["code"], "bad_request");
}

#[test]
fn a_node_is_changed_through_the_hub_as_the_person_and_within_their_role() {
    let mut hub = Hub::over(&["a30", "a30"]);
    let (viewer, goal) = (
        token(&hub.rig, "viewer"),
        json!({"gpus": [{"gpu": 0, "goal": {"kind": "request", "profile": "2g.12gb"}}]}),
    );
    assert_eq!(
        ["", &viewer].map(|who| hub.daemon.post(who, "/nodes/n0/api/v1/plans", &goal).0),
        [401, 403]
    );
    assert_eq!(
        answer(
            hub.daemon
                .request(Method::POST, "/nodes/n0/api/v1/plans")
                .bearer_auth(&hub.operator)
                .header("origin", "http://127.0.0.1:1")
                .json(&goal)
        )
        .0,
        403
    );
    let plan = hub
        .daemon
        .post(&hub.operator, "/nodes/n0/api/v1/plans", &goal)
        .1;
    assert_eq!(
        hub.daemon
            .post(
                &hub.operator,
                &format!(
                    "/nodes/n0/api/v1/plans/{}/apply?wait=true",
                    plan["id"].as_str().unwrap()
                ),
                &json!({})
            )
            .0,
        200
    );
    let own = hub.nodes[0].1.entries().pop().unwrap();
    assert_eq!(
        (own.actor.name.as_str(), own.actor.via.as_deref()),
        ("operator", Some("admin"))
    );
    let copies = |hub: &Hub| {
        hub.get("/api/v1/audit?node=n0&actor=operator")["entries"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert_eq!(
        eventually("the copy", || copies(&hub).pop())["origin"],
        json!({"node": "n0", "id": own.id, "hash": own.hash})
    );

    let claim = hex::encode(serde_json::to_string(&own.actor).unwrap());
    let (daemon, rig) = &hub.nodes[1];
    assert_eq!(
        answer(
            daemon
                .request(Method::GET, "/api/v1/state")
                .bearer_auth(token(rig, "member"))
                .header("x-migdeck-for", claim)
        )
        .0,
        403
    );
    let mut stream = hub
        .daemon
        .stream_at(
            "/nodes/n0",
            &[("authorization", &format!("Bearer {viewer}"))],
        )
        .unwrap();
    stream.until(|state| state.gpus().any(|gpu| gpu.instances.len() == 1));
    hub.rig.migdeck(&["token", "revoke", "viewer"]).succeeded();
    assert!((0..240).any(|_| stream.socket.read().is_err()));

    hub.daemon.stop();
    let pin = hub.nodes[0].0.greeting["fingerprint"].as_str().unwrap();
    std::fs::write(
        hub.rig.path("nodes.toml"),
        hub.rig.read("nodes.toml").replace(pin, &"0".repeat(64)),
    )
    .unwrap();
    hub.daemon = Hub::start(&hub.rig);
    eventually("the refusal", || {
        hub.get("/api/v1/fleet?state=stale")
            .to_string()
            .contains("another fingerprint")
            .then_some(())
    });
    assert_eq!(copies(&hub).len(), 1);
    hub.rig.migdeck(&["audit", "verify"]).succeeded();
}

#[test]
fn a_rollout_keeps_to_its_selector_and_stops_on_a_failure_or_with_its_hub() {
    let mut hub = Hub::over(&["a30", "a30: 4g.24gb@0!", "a30", "a30"]);
    assert_eq!(
        states(&hub.roll_out("rack=a", true)),
        "waiting waiting failed waiting"
    );
    hub.roll_out("rack=a", false);
    assert_eq!(hub.ended(), "failed done failed stopped");
    assert_eq!(
        Vec::from_iter(hub.nodes.iter().map(|(_, rig)| rig.calls().len())),
        [8, 0, 0, 0]
    );

    hub.nodes[3]
        .1
        .fault(Fault::at(1, Effect::Stall { after_work: false }));
    hub.roll_out("rack=b", false);
    eventually("the stall", || hub.nodes[3].1.is_stalled().then_some(()));
    hub.daemon
        .child
        .kill()
        .and_then(|()| hub.daemon.child.wait())
        .unwrap();
    hub.nodes[3].1.edit(|machine| machine.stalled = false);
    hub.daemon = Hub::start(&hub.rig);
    assert_eq!(hub.ended(), "stopped stopped");
    eventually("its entry", || {
        (hub.get("/api/v1/audit?node=n3&outcome=applied&text=rollout")["entries"]
            .as_array()?
            .len()
            == 1)
            .then_some(())
    });
}

#[test]
fn each_route_of_a_hub_takes_its_role_and_each_change_is_on_record() {
    let hub = Hub::over(&["a30", "a30"]);
    let (viewer, (node, rig)) = (token(&hub.rig, "viewer"), &hub.nodes[1]);
    let of_node = described(&node.get(&token(rig, "viewer"), "/api/v1/openapi.json").1);
    let own = Vec::from_iter(
        described(&hub.get("/api/v1/openapi.json"))
            .difference(&of_node)
            .cloned(),
    );
    let reads = ["/api/v1/fleet", "/api/v1/fleet/presets", "/api/v1/rollouts"];
    assert_eq!(
        own[..3],
        reads.map(|path| format!("GET {path} from viewer"))
    );
    assert_eq!(
        own[3..],
        [
            "POST /api/v1/rollouts from operator",
            "POST /api/v1/rollouts/{id}/stop from operator"
        ]
    );
    reads.iter().for_each(|path| {
        assert_eq!(
            ["", &viewer].map(|who| hub.daemon.get(who, path).0),
            [401, 200]
        )
    });

    rig.fault(Fault::at(0, Effect::Stall { after_work: false }));
    let id = hub.roll_out("rack=b", false)["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let (stop, body) = (
        format!("/api/v1/rollouts/{id}/stop"),
        json!({"preset": "all-1g.6gb", "selector": "", "at_once": 1}),
    );
    for (path, status) in [("/api/v1/rollouts", 409), (&stop, 200)] {
        assert_eq!(
            ["", &viewer, &hub.operator].map(|who| hub.daemon.post(who, path, &body).0),
            [401, 403, status]
        );
    }
    rig.edit(|machine| machine.stalled = false);
    let own = hub
        .rig
        .entries()
        .into_iter()
        .filter(|entry| entry.origin.is_none())
        .map(|entry| entry.summary.rsplit(' ').next().unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(own),
        ["began", "refused", "refused", "refused", "stopped"]
    );
}

#[test]
fn a_list_of_daemons_is_judged_with_its_line_and_never_quotes_a_token() {
    let rig = Rig::new(&[]);
    for (text, words) in [
        (
            "[a]\nurl = 'http://gpu1'\ntoken = 'mdk_x'",
            "line 1: a has no https address",
        ),
        ("[a]\nurl = 'https://127.0.0.1'", "token"),
        ("a = 'mdk_x'", "line 1"),
        ("[a]\nurl = 'https://127.0.0.1'\ntoken = ''", "has no token"),
        ("", "no daemon"),
    ] {
        std::fs::write(rig.path("nodes.toml"), text).unwrap();
        let ran = rig.migdeck(&["hub", "--nodes", "nodes.toml", "--listen", "127.0.0.1:0"]);
        assert!(!ran.err.contains("mdk_x"));
        ran.failed_with(&[words]);
    }
}
