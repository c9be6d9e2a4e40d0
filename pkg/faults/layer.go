package faults

import (
	"strings"
	"time"
)

// LayerKind names something that a volume's I/O can pass through, so that rules
// can strike it there.
type LayerKind string

// The kinds of layer.
const (
	// OfDisk lies below the volume's device, and sees reads, writes and flushes.
	OfDisk LayerKind = "disk"
	// OfFiles lies above the volume's filesystem, and sees each file operation.
	OfFiles LayerKind = "file"
)

// LayerKinds lists the kinds of layer, lowest first.
func LayerKinds() []LayerKind { return []LayerKind{OfDisk, OfFiles} }

// Key returns the volume parameter that, set to "always", gives a volume the layer.
func (k LayerKind) Key() string {
	return map[LayerKind]string{OfDisk: DiskLayerKey, OfFiles: FileLayerKey}[k]
}

// Class returns the StorageClass whose volumes always have the layer.
func (k LayerKind) Class() string {
	return map[LayerKind]string{OfDisk: "faultcsi-disk", OfFiles: "faultcsi-fuse"}[k]
}

// ParseLayerParameter reads the value of a LayerKind's Key, and reports whether it
// asks for the layer even when no rule needs it.
func ParseLayerParameter(text string) (always bool, err error) {
	value, err := choiceKind("value", []string{"always", "auto"}, nil).parse(strings.TrimSpace(text))
	return value == "always", err
}

// RunsIn returns the layer in whose process the fault's hooks run, or "" if they
// run in the driver.
func (f *Fault) RunsIn() LayerKind {
	switch {
	case f.Disk != nil:
		return OfDisk
	case f.File != nil:
		return OfFiles
	}
	return ""
}

// LayerFiring is a Firing in a layer.
type LayerFiring struct {
	Firing
	// Pace lasts as long as the rule.
	Pace *Pace
	// Began is when the operation met the rule.
	Began time.Time
}
