# shellcheck shell=bash
# The stock OPA command, which runs the policies' own tests and checks their format.
go_tool opa opa=1.17.0 github.com/open-policy-agent/opa@v1.17.0
