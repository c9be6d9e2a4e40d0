package faults

// Keep says which of a disk's unflushed sectors survive a power cut.
type Keep string

// The values of keep=.
const (
	KeepNone   Keep = "none"
	KeepRandom Keep = "random"
	KeepAll    Keep = "all"
)
