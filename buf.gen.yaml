version: v2
plugins:
  - local: ["go", "run", "google.golang.org/protobuf/cmd/protoc-gen-go"]
    out: proto
    opt: paths=source_relative
  - local: ["go", "run", "./clients/internal/protoc-gen-python"]
    out: clients/python/src/sluice
    strategy: all
