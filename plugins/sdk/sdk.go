// Package sdk holds the source of the plugin SDKs, which `sluice plugin new`
// copies into a project so that it builds offline. It imports nothing of Sluice.
package sdk

import "embed"

// Source has the Go SDK in go/ and the Rust SDK in rust/.
//
//go:embed go/*.go rust/Cargo.toml rust/src
var Source embed.FS
