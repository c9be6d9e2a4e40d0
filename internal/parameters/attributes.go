package parameters

import (
	"slices"
	"strings"
)

// diskTraits are the words in which drivers name what can change about a disk that exists.
var diskTraits = []string{
	"iops", "throughput", "bps", "bandwidth", "rate", "limit", "qos", "burst", "perf", "speed", "read", "write", "vpu",
	"type", "sku", "tier", "class", "level", "profile", "policy", "pool", "mode", "priority", "size",
	"repl", "cach", "compress", "dedup", "encrypt", "backup", "snapshot", "tag", "label",
}

// isDiskAttribute reports whether some driver could have this key in a VolumeAttributesClass.
//
// Here, unlike in other classes, not every key can be passed over: the CSI spec has a driver refuse a
// mutable parameter that it does not support, and Kubernetes reports such a class as infeasible.
func isDiskAttribute(key string) bool {
	hasVendor := strings.ContainsAny(key, "./")
	return hasVendor || slices.ContainsFunc(diskTraits, func(trait string) bool { return strings.Contains(fold(key), trait) })
}
