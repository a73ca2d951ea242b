groups:
  - name: wasm-ccm
    rules:
      - alert: WasmCcmHasNoLeader
        expr: absent(leader_election_master_status{job="wasm-ccm"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No wasm-ccm pod leads, so new nodes stay tainted.
          description: Check that the pods run and that no other controller holds the Lease. Run `wasm-ccm doctor`.
      - alert: WasmCcmNodesStayTainted
        expr: max(wasm_ccm_nodes_waiting{job="wasm-ccm"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes wait to be initialized."
          description: Run `wasm-ccm explain NODE`, or read the Node's Events.
      - alert: WasmCcmApiRequestsFail
        expr: |
          sum by (pod) (rate(rest_client_requests_total{job="wasm-ccm", code=~"<error>|401|403|5.."}[5m]))
            / sum by (pod) (rate(rest_client_requests_total{job="wasm-ccm"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server refuses or fails over a quarter of the requests of {{ $labels.pod }}.
          description: The pod's /readyz and its log give the reason.
      - alert: WasmCcmPluginNotRunning
        expr: max by (plugin, state) (wasm_ccm_plugin_state{job="wasm-ccm", state=~"loading|deferred|refused"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The newest version of the plugin {{ $labels.plugin }} is {{ $labels.state }}.
          description: Run `wasm-ccm plugin list` for the reason.
      - alert: WasmCcmPluginCallsFail
        expr: |
          sum by (plugin) (rate(wasm_ccm_plugin_errors_total{job="wasm-ccm"}[15m]))
            / sum by (plugin) (rate(wasm_ccm_plugin_calls_total{job="wasm-ccm"}[15m])) > 0.25
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the calls into the plugin {{ $labels.plugin }} fail.
          description: Run `wasm-ccm plugin list` for its last error.
      - alert: WasmCcmCloudRequestsFail
        expr: sum by (plugin, endpoint, kind) (rate(wasm_ccm_endpoint_errors_total{job="wasm-ccm"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Requests of {{ $labels.plugin }} to {{ $labels.endpoint }} keep failing as {{ $labels.kind }}.
          description: Run `wasm-ccm doctor` to check the credentials and the route to the endpoint.
      - alert: WasmCcmHostConfigInvalid
        expr: min(wasm_ccm_host_config_valid{job="wasm-ccm"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The newest host config is wrong, so wasm-ccm runs on an older one and could not restart.
          description: The log names the setting.
