# The Talos CCM's metrics under their old names, for the dashboards and alerts that read them.
groups:
  - name: wasm-ccm-talos
    rules:
      - record: talosccm_api_request_duration_seconds_bucket
        expr: wasm_ccm_endpoint_request_duration_seconds_bucket{job="wasm-ccm", plugin="talos"}
      - record: talosccm_api_request_duration_seconds_sum
        expr: wasm_ccm_endpoint_request_duration_seconds_sum{job="wasm-ccm", plugin="talos"}
      - record: talosccm_api_request_duration_seconds_count
        expr: wasm_ccm_endpoint_request_duration_seconds_count{job="wasm-ccm", plugin="talos"}
      - record: talosccm_transformer_duration_seconds_bucket
        expr: wasm_ccm_plugin_call_duration_seconds_bucket{job="wasm-ccm", plugin="transformations", function="evaluate"}
      - record: talosccm_transformer_duration_seconds_sum
        expr: wasm_ccm_plugin_call_duration_seconds_sum{job="wasm-ccm", plugin="transformations", function="evaluate"}
      - record: talosccm_transformer_duration_seconds_count
        expr: wasm_ccm_plugin_call_duration_seconds_count{job="wasm-ccm", plugin="transformations", function="evaluate"}
      # gRPC's codes 0 and 5 are OK and NotFound.
      - record: talosccm_api_request_errors_total
        expr: |
          sum without (kind, code) (
            wasm_ccm_endpoint_errors_total{job="wasm-ccm", plugin="talos"}
              or wasm_ccm_endpoint_requests_total{job="wasm-ccm", plugin="talos", code!~"0|5"}
          )
      - record: talosccm_transformer_errors_total
        expr: wasm_ccm_plugin_errors_total{job="wasm-ccm", plugin="transformations", function="evaluate"}
      - record: talosccm_csr_approval_count
        expr: sum without (decision) (wasm_ccm_csr_decisions_total{job="wasm-ccm", decision="approved"})
        labels: {status: approve}
      - record: talosccm_csr_approval_count
        expr: sum without (decision) (wasm_ccm_csr_decisions_total{job="wasm-ccm", decision="denied"})
        labels: {status: deny}
