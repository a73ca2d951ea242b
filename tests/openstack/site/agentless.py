"""Binds every Neutron port. Nova boots no server whose port is unbound, and no L2 agent runs here."""

from neutron_lib.plugins.ml2 import api


class Driver(api.MechanismDriver):
    connectivity = "l2"

    def initialize(self) -> None:
        pass

    def bind_port(self, context: api.PortContext) -> None:
        details = {"port_filter": True, "connectivity": self.connectivity}
        context.set_binding(context.segments_to_bind[0][api.ID], "ovs", details, status="ACTIVE")
