"""Drives the Hetzner simulator with Hetzner's own client. Usage: hcloud_client.py URL TOKEN"""

import sys

from hcloud import APIException, Client
from hcloud.load_balancer_types import LoadBalancerType
from hcloud.load_balancers import (
    LoadBalancerAlgorithm,
    LoadBalancerCreatePublicNetwork,
    LoadBalancerHealthCheck,
    LoadBalancerService,
    LoadBalancerServiceHttp,
    LoadBalancerTarget,
)
from hcloud.locations import Location
from hcloud.networks import NetworkRoute
from hcloud.primary_ips import PrimaryIP


def connect(url, token):
    return Client(token, api_endpoint=url, api_endpoint_hetzner=url, poll_interval=0.1)


def refused(code, call):
    try:
        call()
    except APIException as error:
        assert error.code == code, error
    else:
        raise AssertionError(f"expected {code}")


def check_servers(client):
    assert [server.id for server in client.servers.get_all()] == list(range(1, 61))
    server = client.servers.get_by_name("w2")
    assert (server.status, server.server_type.name, server.location.name) == ("running", "cx22", "fsn1")
    assert (server.public_net.ipv4.ip, server.public_net.ipv6.ip) == ("198.18.0.2", "2001:db8:0:2::/64")
    assert [(net.network.id, net.ip) for net in server.private_net] == [(7, "10.0.1.2")]
    assert client.servers.get_by_id(3).public_net.ipv4 is None
    for selector, count in [("pool=edge", 1), ("!pool", 59), ("pool in (a,edge)", 1), ("pool,pool!=edge", 0)]:
        assert len(client.servers.get_all(label_selector=selector)) == count, selector
    refused("not_found", lambda: client.servers.get_by_id(61))
    [action] = client.servers.actions.get_list(sort=["id:desc"]).actions
    assert (action.command, action.resources) == ("delete_server", [{"id": 61, "type": "server"}])


def check_routes(client):
    network = client.networks.get_by_name("pods")
    route = NetworkRoute(destination="10.244.1.0/24", gateway="10.0.1.1")
    network.add_route(route).wait_until_finished()
    assert [it.gateway for it in client.networks.get_by_id(7).routes] == ["10.0.1.1"]
    refused("invalid_input", lambda: network.add_route(NetworkRoute("10.244.0.0/16", "10.0.1.2")))
    refused("invalid_input", lambda: network.add_route(NetworkRoute("10.244.2.0/24", "10.0.0.1")))
    network.delete_route(route).wait_until_finished()


def check_balancers(client):
    def create():
        kind = LoadBalancerType(name="lb11")
        return client.load_balancers.create("web", kind, location=Location(name="nbg1"), labels={"a": "b"})

    created = create()
    created.action.wait_until_finished()
    refused("uniqueness_error", create)
    balancer = created.load_balancer
    issued = client.certificates.create_managed("site", ["a.example"])
    issued.action.wait_until_finished()
    http = LoadBalancerServiceHttp(certificates=[issued.certificate])
    check = LoadBalancerHealthCheck(protocol="http", port=30443, interval=5, timeout=3, retries=2)
    target = LoadBalancerTarget(type="server", server=client.servers.get_by_id(2), use_private_ip=True)
    refused("load_balancer_not_attached_to_network", lambda: balancer.add_target(target))
    for change in [
        lambda: balancer.attach_to_network(client.networks.get_by_id(7), ip="10.0.0.9"),
        lambda: balancer.add_target(target),
        lambda: balancer.add_service(LoadBalancerService("https", 443, 30443, health_check=check, http=http)),
        lambda: balancer.change_algorithm(LoadBalancerAlgorithm(type="least_connections")),
        lambda: balancer.change_type(client.load_balancer_types.get_by_name("lb21")),
        lambda: balancer.change_dns_ptr(balancer.public_net.ipv4.ip, "a.example"),
    ]:
        change().wait_until_finished()
    refused("target_already_defined", lambda: balancer.add_target(target))

    [balancer] = client.load_balancers.get_all(label_selector="a=b")
    [service] = balancer.services
    assert (service.health_check.interval, service.health_check.http.path) == (5, "/")
    assert [it.id for it in service.http.certificates] == [issued.certificate.id]
    assert (balancer.targets[0].server.id, balancer.private_net[0].ip) == (2, "10.0.0.9")
    assert (balancer.load_balancer_type.max_targets, balancer.public_net.ipv4.dns_ptr) == (75, "a.example")
    assert client.certificates.get_by_name("site").status.issuance == "completed"
    balancer.delete().action.wait_until_finished()
    issued.certificate.delete()
    action = client.load_balancers.actions.get_list(sort=["id:desc"]).actions[0]
    assert (action.command, action.resources[0]["id"]) == ("delete_load_balancer", balancer.id)


def check_primary_ips(client):
    def create(name):
        kind, addresses = LoadBalancerType(name="lb11"), LoadBalancerCreatePublicNetwork(ipv4=PrimaryIP(id=4711))
        return client.load_balancers.create(name, kind, location=Location(name="fsn1"), public_net=addresses)

    created = create("fixed")
    created.action.wait_until_finished()
    address = created.load_balancer.public_net.ipv4
    assert (address.ip, address.primary_ip.id) == ("203.0.113.7", 4711)
    refused("primary_ip_assigned", lambda: create("second"))
    created.load_balancer.delete()


def main(url, token):
    refused("unauthorized", lambda: connect(url, "wrong").servers.get_all())
    client = connect(url, token)
    check_servers(client)
    check_routes(client)
    check_balancers(client)
    check_primary_ips(client)


if __name__ == "__main__":
    main(*sys.argv[1:])
