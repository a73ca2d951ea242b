;; A policy for wasm-ccm:plugin@1.0.0, written without the SDK. Every later host must run it as it is.
;;
;; It gives each node one label. The key is its config, and the value `spot` or `on-demand`.
(component
  (import "wasm-ccm:plugin/settings@1.0.0" (instance $settings
    (export "config" (func (result string)))))

  ;; Apart from the code, since the import needs a memory before the code can be instantiated.
  (core module $heap
    (memory (export "memory") 1)
    (global $free (mut i32) (i32.const 1024))
    ;; Frees nothing, so every block starts as zeros. The host asks only for new blocks.
    (func (export "allocate") (param i32 i32 i32) (param $size i32) (result i32)
      (local $block i32)
      (local.set $block (i32.and (i32.add (global.get $free) (i32.const 7)) (i32.const -8)))
      (global.set $free (i32.add (local.get $block) (local.get $size)))
      (if (i32.ge_u (i32.shr_u (global.get $free) (i32.const 16)) (memory.size))
        (then (drop (memory.grow (i32.add (i32.shr_u (local.get $size) (i32.const 16)) (i32.const 1))))))
      (local.get $block)))
  (core instance $heap (instantiate $heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "allocate" (core func $allocate))
  (core func $config (canon lower (func $settings "config") (memory $memory) (realloc $allocate)))

  (core module $code
    (import "heap" "memory" (memory 1))
    (import "heap" "allocate" (func $allocate (param i32 i32 i32 i32) (result i32)))
    (import "settings" "config" (func $config (param $answer i32)))
    (data (i32.const 16) "frozen")
    (data (i32.const 32) "1.0.0")
    (data (i32.const 48) "spot")
    (data (i32.const 64) "on-demand")

    (func $zeros (param $size i32) (result i32)
      (call $allocate (i32.const 0) (i32.const 0) (i32.const 8) (local.get $size)))

    ;; Stores a string or a list.
    (func $put (param $at i32) (param $start i32) (param $length i32)
      (i32.store (local.get $at) (local.get $start))
      (i32.store offset=4 (local.get $at) (local.get $length)))

    (func (export "describe") (result i32)
      (local $description i32)
      (local.set $description (call $zeros (i32.const 32)))
      (call $put (local.get $description) (i32.const 16) (i32.const 6))
      (call $put (i32.add (local.get $description) (i32.const 8)) (i32.const 32) (i32.const 5))
      (local.get $description))

    ;; `ok`, with a batch size of 100 and two calls at once.
    (func (export "configure") (result i32)
      (local $result i32)
      (local.set $result (call $zeros (i32.const 36)))
      (i32.store offset=12 (local.get $result) (i32.const 100))
      (i32.store offset=16 (local.get $result) (i32.const 2))
      (local.get $result))

    ;; A subject has 264 bytes, with `instance.spot` at 209. A result has 108, with `labels` at 4.
    (func (export "evaluate") (param $subject i32) (param $count i32) (result i32)
      (local $results i32) (local $result i32) (local $label i32)
      (local.set $results (call $zeros (i32.const 8)))
      (local.set $result (call $zeros (i32.mul (local.get $count) (i32.const 108))))
      (call $put (local.get $results) (local.get $result) (local.get $count))
      (block $done
        (loop $next
          (br_if $done (i32.eqz (local.get $count)))
          (local.set $label (call $zeros (i32.const 16)))
          (call $config (local.get $label))
          (call $put
            (i32.add (local.get $label) (i32.const 8))
            (if (result i32 i32) (i32.load8_u offset=209 (local.get $subject))
              (then (i32.const 48) (i32.const 4))
              (else (i32.const 64) (i32.const 9))))
          (call $put (i32.add (local.get $result) (i32.const 4)) (local.get $label) (i32.const 1))
          (local.set $subject (i32.add (local.get $subject) (i32.const 264)))
          (local.set $result (i32.add (local.get $result) (i32.const 108)))
          (local.set $count (i32.sub (local.get $count) (i32.const 1)))
          (br $next)))
      (local.get $results)))
  (core instance $code (instantiate $code
    (with "heap" (instance $heap))
    (with "settings" (instance (export "config" (func $config))))))

  (type $pairs (list (tuple string string)))
  (type $strings (list string))
  (type $maybe (option string))

  (type $description (record
    (field "name" string) (field "version" string) (field "summary" string) (field "env" $strings)))
  (type $secret (record (field "name" string) (field "sources" $strings)))
  (type $credential (record
    (field "kind" string) (field "secrets" (list $secret)) (field "options" $pairs)))
  (type $endpoint (record
    (field "name" string) (field "urls" $strings) (field "credential" (option $credential))
    (field "options" $pairs)))
  (type $setup (record
    (field "endpoints" (list $endpoint)) (field "batch-size" u32) (field "concurrency" u32)
    (field "warnings" $strings) (field "options" $pairs)))
  (func $describe (result $description)
    (canon lift (core func $code "describe") (memory $memory)))
  (func $configure (result (result $setup (error string)))
    (canon lift (core func $code "configure") (memory $memory)))
  (instance $plugin
    (export "description" (type $description))
    (export "secret" (type $secret))
    (export "credential" (type $credential))
    (export "endpoint" (type $endpoint))
    (export "setup" (type $setup))
    (export "describe" (func $describe))
    (export "configure" (func $configure)))
  (export "wasm-ccm:plugin/plugin@1.0.0" (instance $plugin))

  (type $failure-kind (enum "retryable" "throttled" "unauthorized" "permanent"))
  (type $failure (record
    (field "kind" $failure-kind) (field "message" string) (field "retry-after-ms" (option u32))))
  (type $address-kind (enum "hostname" "internal-ip" "external-ip" "internal-dns" "external-dns"))
  (type $address (record
    (field "kind" $address-kind) (field "value" string) (field "verified" bool)))
  (type $effect (enum "no-schedule" "prefer-no-schedule" "no-execute"))
  (type $taint (record (field "key" string) (field "value" string) (field "effect" $effect)))
  (type $node (record
    (field "name" string) (field "uid" string) (field "created-ms" u64)
    (field "provider-id" $maybe) (field "instance-id" $maybe)
    (field "labels" $pairs) (field "annotations" $pairs) (field "taints" (list $taint))
    (field "addresses" (list $address)) (field "provided-ips" $strings) (field "pod-cidrs" $strings)
    (field "system-uuid" string) (field "os-image" string)
    (field "ready" bool) (field "initialized" bool) (field "facts" $pairs)))
  (type $power (enum "unknown" "running" "stopped"))
  (type $pod-offer (record (field "cidr" string) (field "exact" bool)))
  (type $instance (record
    (field "provider-id" string) (field "instance-id" $maybe)
    (field "addresses" (list $address)) (field "other-addresses" (list $address))
    (field "owned-prefixes" $strings)
    (field "zone" $maybe) (field "region" $maybe) (field "instance-type" $maybe)
    (field "power" $power) (field "spot" bool) (field "evicted" $maybe)
    (field "labels" $pairs) (field "annotations" $pairs) (field "pod-offers" (list $pod-offer))
    (field "facts" $pairs) (field "warnings" $strings)))
  (type $subject (record (field "node" $node) (field "instance" $instance)))
  (type $wanted-taint (record (field "taint" $taint) (field "keep" bool)))
  (type $outcome (record
    (field "labels" $pairs) (field "dropped-labels" $strings) (field "annotations" $pairs)
    (field "taints" (list $wanted-taint))
    (field "zone" $maybe) (field "region" $maybe) (field "instance-type" $maybe)
    (field "provider-id" $maybe) (field "addresses" (list $address))
    (field "facts" $pairs) (field "warnings" $strings)))
  (func $evaluate (param "subjects" (list $subject)) (result (list (result $outcome (error $failure))))
    (canon lift (core func $code "evaluate") (memory $memory) (realloc $allocate)))
  (instance $policy
    (export "failure-kind" (type $failure-kind))
    (export "failure" (type $failure))
    (export "address-kind" (type $address-kind))
    (export "address" (type $address))
    (export "effect" (type $effect))
    (export "taint" (type $taint))
    (export "node" (type $node))
    (export "power" (type $power))
    (export "pod-offer" (type $pod-offer))
    (export "instance" (type $instance))
    (export "subject" (type $subject))
    (export "wanted-taint" (type $wanted-taint))
    (export "outcome" (type $outcome))
    (export "evaluate" (func $evaluate)))
  (export "wasm-ccm:plugin/policy@1.0.0" (instance $policy)))
