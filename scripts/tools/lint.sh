# shellcheck shell=bash
# The linters for Go, protobuf and Rego.
go_tool golangci-lint golangci-lint=2.12.2 github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
go_tool buf buf=1.66.0 github.com/bufbuild/buf/cmd/buf@v1.66.0
go_tool opa opa=1.17.0 github.com/open-policy-agent/opa@v1.17.0
