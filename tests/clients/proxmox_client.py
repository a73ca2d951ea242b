"""Reads the Proxmox simulator with proxmoxer. Usage: PORT CA_FILE PASSWORD TOKEN_SECRET

The Rust test that starts this sets up the cluster that is expected here.
"""

import sys

from proxmoxer import AuthenticationError, ProxmoxAPI, ResourceException

port, ca_file, password, token_secret = sys.argv[1:]


def connect(**credentials):
    return ProxmoxAPI("127.0.0.1", port=int(port), user="kubernetes@pve", verify_ssl=ca_file, **credentials)


def refusal(resource, **query):
    try:
        answer = resource.get(**query)
    except ResourceException as error:
        return error
    raise AssertionError(f"expected a refusal, got {answer}")


for api in (connect(token_name="ccm", token_value=token_secret), connect(password=password)):
    assert api.version.get()["version"] == "9.1.4"

    guests = {guest["vmid"]: guest for guest in api.cluster.resources.get(type="vm")}
    assert sorted(guests) == [100, 101], "the VM without rights is left out, not refused"
    assert (guests[100]["name"], guests[100]["status"], guests[100]["maxmem"]) == ("w1", "running", 4 << 30)
    assert guests[100]["pool"] == "k8s"
    assert guests[101]["status"] == "unknown" and "name" not in guests[101]

    vm = api.nodes("pve1").qemu(100)
    assert vm.config.get(current=1)["smbios1"].endswith(",sku=YzEubGFyZ2U=,base64=1")
    assert vm.status.current.get()["cpus"] == 2
    interface = vm.agent("network-get-interfaces").get()["result"][0]
    assert (interface["name"], interface["ip-addresses"][0]["ip-address"]) == ("eth0", "10.0.0.5")

    assert refusal(api.nodes("pve2").qemu(101).config).status_code == 595
    assert refusal(api.nodes("pve1").qemu(102).config).status_code == 403
    missing = refusal(api.nodes("pve1").qemu(999).config)
    assert missing.status_code == 500 and "does not exist" in missing.content

    assert "VM.Audit" in api.access.permissions.get(path="/vms/100")["/vms/100"]
    assert "VM.Audit" not in api.access.permissions.get(path="/vms/102")["/vms/102"]
    assert api.cluster.nextid.get(vmid=999) == "999"
    assert refusal(api.cluster.nextid, vmid=102).errors == {"vmid": "VM 102 already exists"}
    assert api.cluster.status.get()[0]["quorate"] == 1
    assert [host["node"] for host in api.cluster.config.nodes.get()] == ["pve1", "pve2"]
    assert [host["status"] for host in api.cluster.resources.get(type="node")] == ["online", "offline"]

    assert "migrated to rules" in refusal(api.cluster.ha.groups).content
    assert [(rule["rule"], rule["nodes"]) for rule in api.cluster.ha.rules.get()] == [("ha-group-rack1", "pve1:2,pve2")]

assert refusal(connect(token_name="ccm", token_value="wrong").version).status_code == 401
try:
    connect(password="wrong")
except AuthenticationError:
    print("proxmoxer agrees")
