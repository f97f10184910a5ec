version: v2
modules:
  - path: proto
  - path: internal/proto
lint:
  use:
    - STANDARD
  # The methods take and return the messages that the NATS subjects do.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/sluice/v1/service.proto, proto/sluice/admin/v1/service.proto]
    RPC_REQUEST_STANDARD_NAME: [proto/sluice/v1/service.proto, proto/sluice/admin/v1/service.proto]
    RPC_RESPONSE_STANDARD_NAME: [proto/sluice/v1/service.proto, proto/sluice/admin/v1/service.proto]
breaking:
  use:
    - FILE
