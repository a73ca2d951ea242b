"""What a cloud's operator sets up before there are users: the catalog, a flavor, an image and networks."""

import json
import urllib.request
from typing import Any

URLS = {
    "identity": "http://127.0.0.1:5000/v3",
    "placement": "http://127.0.0.1:8778",
    "image": "http://127.0.0.1:9292",
    "network": "http://127.0.0.1:9696",
    "compute": "http://127.0.0.1:8774/v2.1",
    "load-balancer": "http://127.0.0.1:9876",
}
PASSWORD = "secret"


class Admin:
    def __init__(self) -> None:
        self.token = ""
        admin = {"name": "admin", "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": {**admin, "password": PASSWORD}}}
        login = {"auth": {"identity": identity, "scope": {"project": admin}}}
        self.me = self.call("POST", "identity", "auth/tokens", login)["token"]

    def call(self, method: str, service: str, path: str, body: Any = None) -> Any:
        is_raw = isinstance(body, bytes)
        headers = {"Content-Type": f"application/{'octet-stream' if is_raw else 'json'}", "X-Auth-Token": self.token}
        data = body if is_raw or body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{URLS[service]}/{path}", data, headers, method=method)
        with urllib.request.urlopen(request, timeout=300) as reply:
            self.token = reply.headers.get("X-Subject-Token", self.token)
            return json.loads(reply.read() or "null")

    def create(self, service: str, path: str, **fields: Any) -> str:
        kind = path.rpartition("/")[2].removesuffix("s")
        return str(self.call("POST", service, path, {kind: fields})[kind]["id"])

    def register_services(self) -> None:
        for kind in URLS.keys() - {"identity"}:
            service = self.create("identity", "services", type=kind, name=kind)
            for interface in ("public", "internal"):
                place = {"interface": interface, "region_id": "RegionOne", "url": URLS[kind]}
                self.create("identity", "endpoints", service_id=service, **place)
        # The services call each other as this user.
        [role] = self.call("GET", "identity", "roles?name=service")["roles"]
        project, user = self.me["project"]["id"], self.me["user"]["id"]
        self.call("PUT", "identity", f"projects/{project}/users/{user}/roles/{role['id']}")

    def add_flavor_and_image(self) -> None:
        self.create("compute", "flavors", id="1", name="m1.tiny", ram=64, vcpus=1, disk=1)
        formats = {"disk_format": "raw", "container_format": "bare"}
        image = self.call("POST", "image", "v2/images", {"visibility": "public", "tags": ["amphora"], **formats})
        self.call("PUT", "image", f"v2/images/{image['id']}/file", bytes(1 << 20))

    def add_network(self, name: str, cidr: str, *, external: bool) -> str:
        kind = {"provider:network_type": "flat", "provider:physical_network": name, "router:external": external}
        network = self.create("network", "v2.0/networks", name=name, **kind)
        self.create("network", "v2.0/subnets", name=name, network_id=network, cidr=cidr, ip_version=4)
        return network

    def has_hypervisor(self) -> bool:
        return bool(self.call("GET", "placement", "resource_providers")["resource_providers"])
