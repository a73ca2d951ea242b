"""Runs a command beside real Keystone, Placement, Glance, Neutron, Nova and Octavia: stack.py CACHE COMMAND...

`./dev openstack` starts it as the first process of new network and PID namespaces, so the services reach nothing
but loopback and end with it. Every run starts from a copy of freshly migrated databases, which CACHE keeps.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pymysql
import seed

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 900
ADMIN_LOGIN = f"""auth_type = password
auth_url = {seed.URLS["identity"]}
username = admin
password = {seed.PASSWORD}
project_name = admin
user_domain_id = default
project_domain_id = default"""
# Durability is of no use here, and makes the migrations several times slower.
MYSQL_FLAGS = [
    "--no-defaults",
    "--user=root",
    "--skip-log-bin",
    "--performance-schema=0",
    "--innodb-doublewrite=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--max-connections=500",
]


class Stack:
    def __init__(self, cache: Path, run: Path) -> None:
        self.migrated, self.run = cache / "migrated", run
        self.began = time.monotonic()
        self.services: dict[str, subprocess.Popen[bytes]] = {}
        self.env = {
            "PATH": f"{sys.prefix}/bin:{cache}/servers/bin:{os.environ['PATH']}",
            "HOME": str(run),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(HERE / "site"),
            "PYTHONPYCACHEPREFIX": str(cache / "bytecode"),
            "PYTHONWARNINGS": "ignore",
            "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
        }
        for service in ("keystone", "placement", "glance", "neutron", "nova", "octavia"):
            text = (HERE / "etc/common.conf").read_text() + (HERE / f"etc/{service}.conf").read_text()
            places = {"run": run, "prefix": sys.prefix, "mysql": "mysql+pymysql://root@127.0.0.1"}
            text = text.format(service=service, keystone=seed.URLS["identity"], admin=ADMIN_LOGIN, **places)
            (run / f"{service}.conf").write_text(text)
            self.env[f"OS_{service.upper()}_CONFIG_DIR"] = str(run)
        (run / "glance-api.conf").symlink_to("glance.conf")
        (run / "api-paste.ini").symlink_to(f"{sys.prefix}/etc/nova/api-paste.ini")

    def say(self, text: str) -> None:
        print(f"{time.monotonic() - self.began:4.0f} s  {text}", file=sys.stderr, flush=True)

    def call(self, *command: str) -> None:
        done = subprocess.run(command, cwd=self.run, env=self.env, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")

    def manage(self, program: str, arguments: str) -> None:
        service = program.removesuffix("-db")
        self.call(f"{program}-manage", "--config-file", f"{service}.conf", *arguments.split())

    def start(self, name: str, *command: str, **env: str) -> None:
        with (self.run / f"{name}.log").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.services[name] = subprocess.Popen(command, cwd=self.run, env=self.env | env, **streams)

    def serve(self, name: str, module: str, port: int, *arguments: str, **env: str) -> None:
        self.start(name, "python", "-m", "serve", module, str(port), *arguments, **env)

    def wait(self, what: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_done():
            for name, process in self.services.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} ended:\n{(self.run / f'{name}.log').read_text()[-4000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}")
            time.sleep(0.5)

    def wait_for_ports(self, *ports: int) -> None:
        def is_open(port: int) -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait(f"the ports {ports}", lambda: all(map(is_open, ports)))

    def start_mysql(self) -> None:
        places = [f"--datadir={self.run}/mysql", f"--socket={self.run}/mysql.sock", "--bind-address=127.0.0.1"]
        self.start("mysql", "mysqld", *MYSQL_FLAGS, *places, "--mysqlx=0")
        self.wait_for_ports(3306)

    def migrate(self) -> None:
        self.call("mysqld", *MYSQL_FLAGS, f"--datadir={self.run}/mysql", "--initialize-insecure")
        self.start_mysql()
        with pymysql.connect(host="127.0.0.1", user="root") as connection:
            for name in ("keystone", "placement", "glance", "neutron", "nova", "nova_api", "nova_cell0", "octavia"):
                connection.query(f"create database {name} character set utf8mb3")
        urls = " ".join(f"--bootstrap-{kind}-url {seed.URLS['identity']}" for kind in ("public", "internal"))
        steps = {
            "neutron-db": ["upgrade heads"],
            "nova": ["api_db sync", "cell_v2 map_cell0", "cell_v2 create_cell --name cell1", "db sync"],
            "keystone": [
                "db_sync",
                "fernet_setup --keystone-user root --keystone-group root",
                f"bootstrap --bootstrap-password {seed.PASSWORD} --bootstrap-region-id RegionOne {urls}",
            ],
            "octavia-db": ["upgrade head"],
            "glance": ["db sync"],
            "placement": ["db sync"],
        }
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda program: [self.manage(program, step) for step in steps[program]], steps))
        mysql = self.services.pop("mysql")
        mysql.terminate()
        mysql.wait()
        draft = Path(tempfile.mkdtemp(dir=self.migrated.parent))
        for folder in ("mysql", "keys"):
            shutil.move(self.run / folder, draft)
        draft.rename(self.migrated)
        self.say("the databases are migrated")

    def start_all(self) -> None:
        # Erlang's schedulers spin while idle unless told not to.
        erlang = "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none"
        rabbit = {"NODENAME": "rabbit@localhost", "SERVER_ADDITIONAL_ERL_ARGS": erlang}
        rabbit |= {key: f"{self.run}/rabbit-{key}" for key in ("MNESIA_BASE", "LOG_BASE", "ENABLED_PLUGINS_FILE")}
        self.start("rabbit", "rabbitmq-server", **{f"RABBITMQ_{key}": value for key, value in rabbit.items()})
        if not self.migrated.exists():
            self.migrate()
        shutil.copytree(self.migrated, self.run, dirs_exist_ok=True)
        self.start_mysql()
        self.call("openssl", "req", "-new", "-x509", "-nodes", "-keyout", "ca.key", "-out", "ca.crt", "-subj", "/CN=ca")

        self.serve("keystone", "keystone.wsgi.api", 5000)
        # A second door to the same users, for the test of tokens that expire.
        self.serve("keystone-brief", "keystone.wsgi.api", 5001, OS_TOKEN__EXPIRATION="15", OS_CACHE__ENABLED="false")
        self.wait_for_ports(5000, 5672)
        admin = seed.Admin()
        admin.register_services()
        self.serve("placement", "placement.wsgi.api", 8778)
        self.serve("glance", "glance.wsgi.api", 9292)
        self.serve("neutron", "neutron.wsgi.api", 9696)
        self.serve("nova", "nova.wsgi.osapi_compute", 8774)
        self.serve("octavia", "octavia.wsgi.api", 9876, "--config-file", "octavia.conf")
        self.wait_for_ports(8778)
        for name in ("nova-conductor", "nova-scheduler", "nova-compute"):
            self.start(name, name, "--config-file", "nova.conf")
        self.wait_for_ports(5001, 9292, 9696, 8774, 9876)
        self.say("the APIs answer")

        admin = seed.Admin()
        management = admin.add_network("amphorae", "192.0.2.0/24", external=False)
        worker = {"OS_CONTROLLER_WORKER__AMP_BOOT_NETWORK_LIST": management}
        self.start("octavia-worker", "octavia-worker", "--config-file", "octavia.conf", **worker)
        admin.add_network("public", "203.0.113.0/24", external=True)
        admin.add_flavor_and_image()
        self.wait("nova-compute to register", admin.has_hypervisor)
        self.manage("nova", "cell_v2 discover_hosts")
        self.say("OpenStack is up")


def main() -> int:
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this needs namespaces of its own: run ./dev openstack")
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ["no_proxy"] = "127.0.0.1"
    cache, command = Path(sys.argv[1]), sys.argv[2:]
    with tempfile.TemporaryDirectory(prefix="openstack-", ignore_cleanup_errors=True) as run:
        stack = Stack(cache, Path(run))
        try:
            stack.start_all()
            status = subprocess.run(command, check=False).returncode
            stack.say("the command has ended")
            return status
        finally:
            shutil.rmtree(cache / "logs", ignore_errors=True)
            (cache / "logs").mkdir()
            for log in Path(run).glob("*.log"):
                shutil.copy(log, cache / "logs")
            print(f"The services' logs are in {cache / 'logs'}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
