"""A migdeck daemon on a simulated machine, and a real JupyterHub that uses it. Everything listens on loopback."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("MIGDECK_BUILD", ROOT / "target/debug"))
TIMEOUT_S = 120

CONFIG = """
import sys

sys.path.append({module_dir!r})
from jupyterhub.spawner import SimpleLocalProcessSpawner
from migdeck_jupyterhub import MigdeckMixin

class GpuSpawner(MigdeckMixin, SimpleLocalProcessSpawner):
    pass

def apply_user_options(spawner, options):
    if options.get("program"):
        spawner.cmd = options["program"]

c.JupyterHub.spawner_class = GpuSpawner
c.MigdeckMixin.migdeck_address = {migdeck_origin!r}
c.MigdeckMixin.migdeck_token_file = "token"
c.MigdeckMixin.migdeck_check_interval = 0.5

c.JupyterHub.bind_url = "http://127.0.0.1:{ports[0]}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{ports[1]}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{ports[2]}"
c.JupyterHub.log_level = "DEBUG"
c.JupyterHub.cleanup_servers = False
c.JupyterHub.tornado_settings = dict(slow_spawn_timeout={timeout_s})
c.JupyterHub.authenticator_class = "dummy"
c.DummyAuthenticator.password = {secret!r}
c.Authenticator.allow_all = True
c.JupyterHub.services = [dict(name="test", api_token={secret!r})]
c.JupyterHub.load_roles = [dict(name="test", services=["test"], scopes=["admin:users", "admin:servers", "access:servers"])]

c.SimpleLocalProcessSpawner.home_dir_template = {directory!r} + "/home/{{username}}"
c.Spawner.args = ["--allow-root"]
c.Spawner.poll_interval = 1
c.Spawner.http_timeout = {timeout_s}
c.Spawner.options_form = '<input name="course">'
c.Spawner.apply_user_options = apply_user_options
# The mixin must override this.
c.Spawner.environment = dict(CUDA_VISIBLE_DEVICES="0")
"""


def wait_for(condition):
    """Returns the first true result. A connection that is refused counts as false."""
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(requests.ConnectionError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise TimeoutError(f"The condition was still false after {TIMEOUT_S} s.")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def new_session(token=None):
    session = requests.Session()
    session.trust_env = False
    if token:
        session.headers["Authorization"] = f"Bearer {token}"
    return session


class Migdeck:
    def __init__(self, directory, gpus):
        self.environment = {
            "MIGDECK_NVML_LIB": str(BUILD / "libfake_nvml.so"),
            "MIGDECK_SIM": str(directory / "machine"),
            "MIGDECK_HOST_ROOT": str(directory / "machine/root"),
            "MIGDECK_DATA_DIR": str(directory / "data"),
            "MIGDECK_CONFIG": os.devnull,
            "MIGDECK_CDI_REFRESH": "false",
        }
        self.socket = directory / "data/migdeck.sock"
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        self.origin = f"http://{self.address}"
        subprocess.run([BUILD / "migdeck-sim", "init", *gpus], env=self.environment, check=True)
        self.start()
        self.session = new_session(self.create_token("test", "admin"))

    def start(self):
        command = [BUILD / "migdeck", "serve", "--json", "--on-demand", "all", "--listen", self.address]
        self.process = subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE)
        assert json.loads(self.process.stdout.readline())["origin"] == self.origin

    def stop(self):
        self.process.terminate()
        self.process.communicate()

    def create_token(self, name, role):
        command = [BUILD / "migdeck", "token", "create", name, "--role", role]
        return subprocess.check_output(command, env=self.environment, text=True).strip()

    def call(self, route, body=None):
        response = self.session.request("POST" if body else "GET", f"{self.origin}/api/v1/{route}", json=body)
        assert response.ok, response.text
        return response.json()

    def leases(self, user):
        return [lease for lease in self.call("capacity")["leases"] if lease["owner"]["name"] == user]

    def release(self, id):
        self.call("capacity", {"kind": "release", "id": id})

    def set_limits(self, user, **limits):
        self.call("capacity", {"kind": "set_limits", "limits": {"subject": {"kind": "user", "name": user}, **limits}})


class Hub:
    def __init__(self, directory, migdeck):
        self.directory = directory
        self.secret = secrets.token_hex()
        self.session = new_session(self.secret)
        self.migdeck_token = migdeck.create_token("jupyterhub", "operator")
        ports = free_ports(3)
        self.origin = f"http://127.0.0.1:{ports[0]}"
        config = CONFIG.format(
            module_dir=str(ROOT / "deploy/jupyterhub"),
            migdeck_origin=migdeck.origin,
            ports=ports,
            secret=self.secret,
            directory=str(directory),
            timeout_s=TIMEOUT_S,
        )
        (directory / "token").write_text(self.migdeck_token + "\n")
        (directory / "jupyterhub_config.py").write_text(config)

    def start(self):
        path = [str(Path(sys.executable).parent), str(ROOT / "node_modules/.bin"), os.environ["PATH"]]
        environment = {"PATH": os.pathsep.join(path), "HOME": str(self.directory), "PYTHONDONTWRITEBYTECODE": "1"}
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(["jupyterhub"], cwd=self.directory, env=environment, stdout=log, stderr=log)
        wait_for(lambda: self.process.poll() is not None or self.api("GET", "users").ok)
        assert self.process.poll() is None, self.log()

    def stop(self):
        """Servers keep running."""
        self.process.terminate()
        self.process.wait()

    def kill_servers(self):
        for user in self.api("GET", "users").json():
            for server in user["servers"].values():
                if pid := server["state"].get("pid"):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)

    def log(self):
        return (self.directory / "log").read_text()

    def api(self, method, route, body=None):
        return self.session.request(method, f"{self.origin}/hub/api/{route}", json=body)

    def sign_in(self, user):
        """Returns the session of the user's browser."""
        browser = new_session()
        browser.get(f"{self.origin}/hub/login")
        form = {"username": user, "password": self.secret, "_xsrf": browser.cookies["_xsrf"]}
        assert browser.post(f"{self.origin}/hub/login", data=form).ok
        return browser

    def spawn_form(self, browser):
        return browser.get(f"{self.origin}/hub/spawn").text

    def submit_form(self, browser, **fields):
        query = {"_xsrf": browser.cookies["_xsrf"]}
        return browser.post(f"{self.origin}/hub/spawn", params=query, data=fields, allow_redirects=False)

    def spawn(self, user, **options):
        self.api("POST", f"users/{user}")
        return self.api("POST", f"users/{user}/server", options)

    def server(self, user):
        return self.api("GET", f"users/{user}").json()["servers"].get("")

    def wait_until_ready(self, user):
        """Returns the PID of the server."""
        wait_for(
            lambda: self.session.get(f"{self.origin}/user/{user}/api/status", allow_redirects=False).text[:1] == "{"
        )
        return wait_for(lambda: self.server(user)["ready"] and self.server(user)["state"]["pid"])

    def wait_until_stopped(self, user):
        wait_for(lambda: self.server(user) is None)

    def stop_server(self, user):
        assert self.api("DELETE", f"users/{user}/server").ok
        self.wait_until_stopped(user)
