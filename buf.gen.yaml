version: v2
plugins:
  - local: ["go", "run", "google.golang.org/protobuf/cmd/protoc-gen-go"]
    out: .
    opt: module=github.com/sluice-run/sluice
  - local: ["go", "run", "./clients/internal/protoc-gen-python"]
    out: clients/python/src/sluice
    strategy: all
  - local: ["go", "run", "./clients/internal/protoc-gen-typescript"]
    out: clients/typescript/src
    strategy: all
