"""Drives the simulated Compute API with Google's own client.

Run only by the test `gce::client`, in a network namespace: the client has Google's addresses built in.
Arguments: the simulator's URL, a service-account key file, and an external account.
"""

import socket
import sys
import time
import uuid

import google.auth.transport.requests
from google.api_core import exceptions
from google.auth import compute_engine, identity_pool
from google.auth.exceptions import RefreshError
from google.cloud import compute_v1 as compute
from google.oauth2 import credentials, service_account

assert [name for _, name in socket.if_nameindex()] == ["lo"], "refusing to run outside a loopback-only namespace"

URL, KEY_FILE, EXTERNAL_FILE = sys.argv[1:]
PROJECT, REGION, ZONE = "demo-project", "us-central1", "us-central1-b"
GLOBAL = {"project": PROJECT}
REGIONAL = {"project": PROJECT, "region": REGION}
ZONAL = {"project": PROJECT, "zone": ZONE}
MACHINE = f"zones/{ZONE}/instances/w1"


def token_of(source):
    source.refresh(google.auth.transport.requests.Request())
    return credentials.Credentials(source.token)


FROM_METADATA = token_of(compute_engine.Credentials())
FROM_KEY = token_of(
    service_account.Credentials.from_service_account_file(KEY_FILE, scopes=["https://www.googleapis.com/auth/compute"])
)


def client(kind, identity=FROM_METADATA):
    return kind(credentials=identity, client_options={"api_endpoint": URL})


def finish(operation):
    """`operation.result()` would poll Google itself, so each write is `_unary` and waited for here."""
    assert operation.status == compute.Operation.Status.RUNNING
    if operation.zone:
        operation = client(compute.ZoneOperationsClient).wait(operation=operation.name, **ZONAL)
    elif operation.region:
        operation = client(compute.RegionOperationsClient).wait(operation=operation.name, **REGIONAL)
    else:
        operation = client(compute.GlobalOperationsClient).wait(operation=operation.name, **GLOBAL)
    assert operation.status == compute.Operation.Status.DONE
    return operation


def refused(error, text, call, **arguments):
    try:
        call(**arguments)
    except error as raised:
        assert text in str(raised), raised
    else:
        raise AssertionError(f"{call.__name__} was not refused")


def instances():
    machines = client(compute.InstancesClient, FROM_KEY)
    machine = machines.get(instance="w1", **ZONAL)
    assert machine.id > 2**63 and machine.status == "RUNNING" and machine.scheduling.provisioning_model == "SPOT"
    assert machine.network_interfaces[0].network_i_p.startswith("10.128.")
    assert machine.network_interfaces[0].access_configs[0].nat_i_p
    assert machine.network_interfaces[0].alias_ip_ranges[0].ip_cidr_range == "10.4.0.0/24"
    time.strptime(machine.creation_timestamp, "%Y-%m-%dT%H:%M:%S.%f%z")

    pages = list(machines.aggregated_list({"max_results": 2, **GLOBAL}).pages)
    found = [vm.name for page in pages for _, scope in sorted(page.items.items()) for vm in scope.instances]
    assert (len(pages), found) == (3, ["w1", "w2", "w3", "x1", "x2"]), found
    for expression, names in [
        ('name eq "w(1|3)"', ["w1", "w3"]),
        ("(name ne w1) (status eq RUN.*)", ["w2", "w3"]),
        ("(scheduling.preemptible = true) OR (name = w2)", ["w1", "w2"]),
        ("name eq none", []),
    ]:
        assert [vm.name for vm in machines.list({"filter": expression, **ZONAL})] == names, expression
    refused(exceptions.BadRequest, "filter", machines.list, request={"filter": "(name eq w1) (id = 1)", **ZONAL})

    trimmed = machines.get(instance="w1", metadata=[("x-goog-fieldmask", "name,tags.items")], **ZONAL)
    assert trimmed == compute.Instance(name="w1", tags={"items": ["w"]})
    refused(exceptions.NotFound, "instances/w9", machines.get, instance="w9", **ZONAL)
    stranger = client(compute.InstancesClient, credentials.Credentials("made-up"))
    # The client answers a 401 by renewing its token, which it cannot do with this one.
    refused(RefreshError, "refresh", stranger.get, instance="w1", **ZONAL)
    zones = client(compute.ZonesClient).list({"filter": f"region eq .*/regions/{REGION}", **GLOBAL})
    assert len(list(zones)) == 4


def routes():
    api = client(compute.RoutesClient)
    route = {"name": "pods", "dest_range": "fd00:0:0:1::0/64", "next_hop_instance": MACHINE}
    request = {"route_resource": route, "request_id": str(uuid.uuid4()), **GLOBAL}
    first = finish(api.insert_unary(request))
    assert api.insert_unary(request).name == first.name
    stored = api.get(route="pods", **GLOBAL)
    assert stored.dest_range == "fd00:0:0:1::/64" and stored.self_link == first.target_link
    assert stored.next_hop_instance == f"https://www.googleapis.com/compute/v1/projects/{PROJECT}/{MACHINE}"

    over_quota = finish(api.insert_unary(route_resource={**route, "name": "more"}, **GLOBAL))
    assert (over_quota.http_error_status_code, over_quota.error.errors[0].code) == (403, "QUOTA_EXCEEDED")
    finish(api.delete_unary(route="pods", **GLOBAL))
    assert not list(api.list(**GLOBAL))


def external_balancer():
    pools, rules = client(compute.TargetPoolsClient), client(compute.ForwardingRulesClient)
    addresses, firewalls = client(compute.AddressesClient), client(compute.FirewallsClient)
    pool = finish(pools.insert_unary(target_pool_resource={"name": "web"}, **REGIONAL)).target_link
    refused(exceptions.Conflict, "exists", pools.insert_unary, target_pool_resource={"name": "web"}, **REGIONAL)
    members = {"instances": [{"instance": f"/{MACHINE}"}]}
    finish(pools.add_instance_unary(target_pool="web", target_pools_add_instance_request_resource=members, **REGIONAL))
    assert pools.get(target_pool="web", **REGIONAL).instances[0].endswith(MACHINE)

    rule = {"name": "web", "target": pool, "port_range": "80"}
    finish(rules.insert_unary(forwarding_rule_resource=rule, **REGIONAL))
    ip = rules.get(forwarding_rule="web", **REGIONAL).I_p_address
    refused(exceptions.BadRequest, "being used by", pools.delete_unary, target_pool="web", **REGIONAL)
    finish(addresses.insert_unary(address_resource={"name": "web", "address": ip}, **REGIONAL))
    assert addresses.get(address="web", **REGIONAL).status == "IN_USE"
    finish(rules.delete_unary(forwarding_rule="web", **REGIONAL))
    assert addresses.get(address="web", **REGIONAL).status == "RESERVED"
    finish(addresses.delete_unary(address="web", **REGIONAL))
    again = {**rule, "I_p_address": ip}
    refused(exceptions.BadRequest, "not allocated", rules.insert_unary, forwarding_rule_resource=again, **REGIONAL)
    finish(pools.delete_unary(target_pool="web", **REGIONAL))

    firewall = {"name": "web", "allowed": [{"I_p_protocol": "tcp", "ports": ["80"]}]}
    finish(firewalls.insert_unary(firewall_resource=firewall, **GLOBAL))
    finish(firewalls.patch_unary(firewall="web", firewall_resource={"target_tags": ["w"]}, **GLOBAL))
    patched = firewalls.get(firewall="web", **GLOBAL)
    assert (patched.allowed[0].I_p_protocol, patched.target_tags, patched.priority) == ("tcp", ["w"], 1000)
    finish(firewalls.delete_unary(firewall="web", **GLOBAL))


def internal_balancer():
    groups, checks = client(compute.InstanceGroupsClient), client(compute.HealthChecksClient)
    services = client(compute.RegionBackendServicesClient)
    group = finish(groups.insert_unary(instance_group_resource={"name": "db"}, **ZONAL)).target_link
    members = {"instance_groups_add_instances_request_resource": {"instances": [{"instance": MACHINE}]}}
    finish(groups.add_instances_unary(instance_group="db", **members, **ZONAL))
    listed = groups.list_instances(instance_group="db", instance_groups_list_instances_request_resource={}, **ZONAL)
    assert [member.instance.endswith(MACHINE) for member in listed] == [True]
    assert dict(groups.aggregated_list(**GLOBAL))[f"zones/{ZONE}"].instance_groups[0].size == 1

    check = finish(checks.insert_unary(health_check_resource={"name": "db", "type_": "HTTP"}, **GLOBAL)).target_link
    service = {"name": "db", "protocol": "TCP", "health_checks": [check], "backends": [{"group": group}]}
    finish(services.insert_unary(backend_service_resource=service, **REGIONAL))
    update = {"backend_service": "db", "backend_service_resource": services.get(backend_service="db", **REGIONAL)}
    finish(services.update_unary(**update, **REGIONAL))
    refused(exceptions.PreconditionFailed, "fingerprint", services.update_unary, **update, **REGIONAL)
    refused(exceptions.BadRequest, "being used by", groups.delete_unary, instance_group="db", **ZONAL)
    finish(services.delete_unary(backend_service="db", **REGIONAL))
    finish(groups.delete_unary(instance_group="db", **ZONAL))
    finish(checks.delete_unary(health_check="db", **GLOBAL))


def other_credentials():
    scopes = ["https://www.googleapis.com/auth/compute"]
    federated = identity_pool.Credentials.from_file(EXTERNAL_FILE, scopes=scopes)
    self_signed = service_account.Credentials.from_service_account_file(
        KEY_FILE, scopes=scopes, always_use_jwt_access=True
    )
    self_signed._create_self_signed_jwt(None)
    for source, start in ((federated, "federated-"), (self_signed, "ey")):
        identity = token_of(source)
        assert identity.token.startswith(start)
        machines = client(compute.InstancesClient, identity)
        assert machines.get(instance=str(machines.get(instance="w1", **ZONAL).id), **ZONAL).name == "w1"


for part in (other_credentials, instances, routes, external_balancer, internal_balancer):
    part()
    print(part.__name__)
