# A grant that trusts a cosign key. The key has signed cosign-bundle.json.
grants:
  signed:
    registries: ["*"]
    trust:
      - |
        -----BEGIN PUBLIC KEY-----
        MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAERbmyQhIpCDNTHLgmR155vXwGVat7
        DAJ7nbUvzrvsjZ+70lqTD6Dg8k8axsu3U72WYmVMdT0R29PlaYgX0AbZTw==
        -----END PUBLIC KEY-----
