# shellcheck shell=bash
# The linters for Go and protobuf.
go_tool golangci-lint golangci-lint=2.12.2 github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
go_tool buf buf=1.66.0 github.com/bufbuild/buf/cmd/buf@v1.66.0
