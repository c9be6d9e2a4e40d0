// Package peerpb is the code that is generated from peer.proto. Package peer
// wraps it, and checks what it decodes.
package peerpb

//go:generate ../../../../hack/protoc.sh peer.proto
