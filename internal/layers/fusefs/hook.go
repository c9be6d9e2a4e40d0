//go:build linux

package fusefs

import (
	"context"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Rules are what decides the fate of a layer's operations. As a Hook they are
// those of a file that every path= matches.
type Rules interface {
	Hook
	// ByPath reports whether names matter. If not, only the root needs For.
	ByPath() bool
	// For returns the hook for operations on a file with these names, which are
	// relative to the root. The root's is ".".
	For(paths []string) Hook
}

// Hook decides what happens to the operations on one file.
type Hook interface {
	// Watches reports whether such an operation is a chance for any rule.
	Watches(faults.FileRequest) bool
	// Chance gives the rules their chance, and returns nil if none fires. It neither
	// blocks nor allocates until one does. A Strike must be called.
	Chance(faults.FileRequest) Strike
}

// Strike says what happens to an operation. It may block until its context ends,
// which is when the caller is being killed or the layer stops.
type Strike func(context.Context) faults.FileEffect
