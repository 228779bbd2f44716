//! Starting the control plane, and installing the chart in it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Api;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// One of the programs that `./dev` installs.
pub fn tool(name: &str) -> Command {
    let path = Path::new(ROOT).join(".tools/kube/bin").join(name);
    assert!(
        path.exists(),
        "{name} is not installed. Run this through ./dev, which installs it."
    );
    let mut command = Command::new(path);
    command.env_clear().current_dir(ROOT);
    command
}

/// It is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        Self(
            command
                .stdout(log.try_clone().unwrap())
                .stderr(log)
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct ControlPlane {
    pub api: Api,
    server: Option<Process>,
    server_command: Command,
    others: Vec<Process>,
    directory: TempDir,
}

impl ControlPlane {
    pub(crate) fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name).display().to_string();
        let [store, peers, port] = [(); 3]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap().port());
        let (store, peers) = (
            format!("http://127.0.0.1:{store}"),
            format!("http://127.0.0.1:{peers}"),
        );
        let mut etcd = tool("etcd");
        etcd.args([
            "--unsafe-no-fsync",
            "--data-dir",
            &path("etcd"),
            "--listen-client-urls",
            &store,
            "--advertise-client-urls",
            &store,
            "--listen-peer-urls",
            &peers,
        ]);
        let etcd = Process::start(&mut etcd, path("etcd.log").as_ref());

        let (own, accounts) = (
            rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap(),
            rcgen::KeyPair::generate().unwrap(),
        );
        let token = rcgen::KeyPair::generate()
            .unwrap()
            .public_key_raw()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>();
        let users =
            ["agent", "hub"].map(|part| format!("system:serviceaccount:migdeck:migdeck-{part}"));
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [{"level": "Metadata", "users": users}]});
        let mut server_command = tool("kube-apiserver");
        for (flag, text) in [
            ("tls-cert-file", own.cert.pem()),
            ("tls-private-key-file", own.signing_key.serialize_pem()),
            ("service-account-key-file", accounts.public_key_pem()),
            ("service-account-signing-key-file", accounts.serialize_pem()),
            (
                "token-auth-file",
                format!("{token},admin,admin,system:masters\n"),
            ),
            ("audit-policy-file", policy.to_string()),
        ] {
            fs::write(path(flag), text).unwrap();
            server_command.arg(format!("--{flag}={}", path(flag)));
        }
        server_command.args([
            format!("--etcd-servers={store}"),
            format!("--secure-port={port}"),
            format!("--audit-log-path={}", path("audit.log")),
            format!("--cert-dir={}", path("")),
        ]);
        server_command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
        ]);
        server_command.args([
            "--authorization-mode=RBAC",
            "--service-account-issuer=migdeck",
            "--allow-privileged",
        ]);
        // These two count on a controller manager.
        server_command.arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition");

        let api = Api::new(
            format!("https://127.0.0.1:{port}"),
            token,
            own.cert.pem().as_bytes(),
        );
        let mut plane = Self {
            api,
            server: None,
            server_command,
            others: vec![etcd],
            directory,
        };
        plane.start_server();
        let admin = plane.kubeconfig("admin", &plane.api.token);
        let scheduler = Process::start(
            tool("kube-scheduler")
                .args(["--secure-port=0", "--leader-elect=false", "--kubeconfig"])
                .arg(&admin),
            &plane.path("scheduler.log"),
        );
        plane.others.insert(0, scheduler);
        plane.api.create(
            "api/v1/namespaces",
            &json!({"metadata": {"name": "gpu-operator"}}),
        );
        let installed = plane
            .admin("helm")
            .args([
                "install",
                "migdeck",
                "deploy/helm/migdeck",
                "--namespace=migdeck",
                "--create-namespace",
            ])
            .output()
            .unwrap();
        assert!(
            installed.status.success(),
            "{}",
            String::from_utf8_lossy(&installed.stderr)
        );
        plane
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// kubectl or helm.
    pub fn admin(&self, program: &str) -> Command {
        let mut command = tool(program);
        command
            .env("KUBECONFIG", self.path("admin.kubeconfig"))
            .env("HOME", self.path(""));
        command
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn start_server(&mut self) {
        let log = self.path("server.log");
        self.server = Some(Process::start(&mut self.server_command, &log));
        let is_ready = |_| {
            std::thread::sleep(Duration::from_millis(200));
            self.api
                .send(reqwest::Method::GET, "readyz", &Value::Null)
                .is_ok()
        };
        assert!(
            (0..900).any(is_ready),
            "{}",
            fs::read_to_string(log).unwrap()
        );
    }

    /// What a pod with this service account would have, on this node.
    pub fn token_of(&self, account: &str, node: Option<&str>) -> String {
        let bound = node.map(|name| json!({"apiVersion": "v1", "kind": "Node", "name": name}));
        let issued = self.api.create(
            &format!("api/v1/namespaces/migdeck/serviceaccounts/{account}/token"),
            &json!({"spec": {"expirationSeconds": 30 * 86_400, "boundObjectRef": bound}}),
        );
        issued["status"]["token"].as_str().unwrap().to_owned()
    }

    pub(crate) fn kubeconfig_of(&self, account: &str, node: Option<&str>) -> PathBuf {
        let name = format!("{account}-{}", node.unwrap_or_default());
        Some(self.path(&format!("{name}.kubeconfig")))
            .filter(|known| known.exists())
            .unwrap_or_else(|| self.kubeconfig(&name, &self.token_of(account, node)))
    }

    fn kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": self.api.url, "certificate-authority": self.path("tls-cert-file")}}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "migdeck"}}],
        });
        let path = self.path(&format!("{name}.kubeconfig"));
        fs::write(&path, config.to_string()).map(|()| path).unwrap()
    }

    /// Each request of an agent or a hub so far, as its verb, its status and its path.
    pub fn requests(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("audit.log")).unwrap_or_default();
        let line = |event: Value| {
            format!(
                "{} {} {}",
                event["verb"].as_str().unwrap(),
                event["responseStatus"]["code"],
                event["requestURI"].as_str().unwrap()
            )
        };
        log.lines()
            .flat_map(serde_json::from_str)
            .map(line)
            .collect()
    }

    pub fn writes(&self) -> Vec<String> {
        self.requests()
            .into_iter()
            .filter(|request| {
                !["get ", "list ", "watch "]
                    .iter()
                    .any(|verb| request.starts_with(verb))
            })
            .collect()
    }
}
