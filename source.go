// Package faultcsi embeds the program's own source, so that `faultcsi install` can build the
// driver's image wherever the program runs: on another system or architecture than the
// nodes', with no checkout, and from a version that was never published.
package faultcsi

import "embed"

// Source holds all that building ./cmd/faultcsi or the Dockerfile needs from this module.
//
//go:embed Dockerfile go.mod go.sum source.go cmd deploy examples internal pkg
var Source embed.FS
