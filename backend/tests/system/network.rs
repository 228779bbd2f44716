//! TLS, names, proxies and limits.

use std::io::Read;
use std::net::TcpStream;

use reqwest::blocking::Client;
use reqwest::{Certificate, Method};
use serde_json::json;

use crate::daemon::{Daemon, answer, token};
use crate::rig::{Rig, eventually};

fn trusting(certificate: &std::path::Path) -> Client {
    let certificate = Certificate::from_pem(&std::fs::read(certificate).unwrap()).unwrap();
    Client::builder()
        .no_proxy()
        .tls_certs_only([certificate])
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

#[test]
fn a_self_signed_certificate_is_kept_and_its_cookie_is_secure() {
    let rig = Rig::new(&["a30"]);
    let daemon = Daemon::start(&rig, &["--tls-self-signed"]);
    let response = trusting(&rig.path("data/tls-cert.pem"))
        .get(daemon.link.as_ref().unwrap())
        .send()
        .unwrap();
    assert!(
        daemon.origin.starts_with("https://")
            && response.headers()["set-cookie"]
                .to_str()
                .unwrap()
                .contains("Secure")
    );
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&rig.path("data/tls-key.pem").metadata().unwrap())
            & 0o077,
        0
    );
    let fingerprint = daemon.greeting["fingerprint"].as_str().unwrap().to_owned();
    daemon.stop();
    assert_eq!(
        Daemon::start(&rig, &["--tls-self-signed"]).greeting["fingerprint"],
        fingerprint
    );
}

#[test]
fn a_renewed_certificate_is_taken_up_and_a_wrong_key_is_named() {
    let rig = Rig::new(&["a30"]);
    let issue = |certificate: &str, key: &str| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(rig.path(certificate), made.cert.pem()).unwrap();
        std::fs::write(rig.path(key), made.signing_key.serialize_pem()).unwrap();
    };
    issue("cert.pem", "key.pem");
    issue("other.pem", "other-key.pem");
    let serve = |options: &[&str]| {
        rig.migdeck(
            &[
                &["serve", "--listen", "127.0.0.1:0", "--tls-cert", "cert.pem"],
                options,
            ]
            .concat(),
        )
    };
    serve(&["--tls-key", "other-key.pem"])
        .failed_with(&["other-key.pem", "it does not match the certificate"]);
    serve(&["--tls-key", "cert.pem"]).failed_with(&["contains no private key"]);
    serve(&[]).failed_with(&["Give both tls-cert and tls-key"]);

    let daemon = Daemon::start(&rig, &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let answers = |certificate| {
        trusting(&rig.path(certificate))
            .get(format!("{}/healthz", daemon.origin))
            .send()
            .is_ok()
    };
    assert_eq!((answers("cert.pem"), answers("other.pem")), (true, false));
    issue("cert.pem", "key.pem");
    assert!(answers("cert.pem"));
}

#[test]
fn changes_and_the_socket_take_only_the_daemons_own_names() {
    let rig = Rig::new(&["a30"]);
    let (daemon, token) = (
        Daemon::start(&rig, &["--allowed-hosts", "gpu1.example"]),
        token(&rig, "admin"),
    );
    for (host, status) in [
        ("GPU1.example:7887", 200),
        ("localhost:1", 200),
        ("other.example", 403),
        ("localhost@other.example", 403),
    ] {
        let plan = daemon
            .request(Method::POST, "/api/v1/plans")
            .bearer_auth(&token)
            .header("host", host)
            .json(&json!({"gpus": []}));
        assert_eq!(answer(plan).0, status, "{host}");
        assert_eq!(
            daemon
                .stream(&[
                    ("authorization", &format!("Bearer {token}")),
                    ("host", host)
                ])
                .err()
                .unwrap_or(200),
            status
        );
    }
    let response = daemon.request(Method::GET, "/nowhere").send().unwrap();
    assert!(
        response.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'; script-src 'self' 'wasm-unsafe-eval';")
    );
}

#[test]
fn only_a_trusted_proxy_can_name_the_client() {
    let rig = Rig::new(&["a30"]);
    let token = token(&rig, "admin");
    for (options, address) in [
        (&[][..], "127.0.0.1"),
        (&["--behind-proxy"], "192.0.2.7"),
        (
            &["--behind-proxy", "--trusted-proxies", "192.0.2.1"],
            "127.0.0.1",
        ),
    ] {
        let daemon = Daemon::start(
            &rig,
            &[options, &["--public-url", "https://gpus.example/deck/"]].concat(),
        );
        for path in ["/deck/api/v1/session", "/api/v1/session"] {
            let session = answer(
                daemon
                    .request(Method::GET, path)
                    .bearer_auth(&token)
                    .header("x-forwarded-for", "192.0.2.99, 192.0.2.7"),
            )
            .1;
            assert_eq!(session["actor"]["address"], address, "{options:?}");
        }
        assert!(
            rig.migdeck(&["login-link"])
                .succeeded()
                .starts_with("https://gpus.example/deck/login?code=")
        );
    }
}

#[test]
fn past_the_limit_a_connection_is_told_so_and_root_still_gets_in() {
    let rig = Rig::new(&["a30"]);
    let (daemon, token) = (
        Daemon::start(&rig, &["--max-connections", "2"]),
        token(&rig, "viewer"),
    );
    let (stream, _idle) = (
        daemon.watch(&token),
        TcpStream::connect(daemon.origin.trim_start_matches("http://")).unwrap(),
    );
    let mut refused = daemon.request(Method::GET, "/healthz").send().unwrap();
    let mut text = String::new();
    refused.read_to_string(&mut text).unwrap();
    assert!(
        refused.status() == 429 && text.contains("--max-connections"),
        "{text}"
    );
    rig.migdeck(&["status"]).succeeded();
    drop(stream);
    eventually("a free connection", || {
        (daemon.get(&token, "/api/v1/state").0 == 200).then_some(())
    });
}
