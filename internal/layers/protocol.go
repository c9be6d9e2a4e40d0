//go:build linux

package layers

import "github.com/faultcsi/faultcsi/pkg/faults"

// countsFile is the name of a layer's counts.Table in its process.Dir.
const countsFile = "counts"

// order is a call from the driver to a layer's process.
type order struct {
	// Serial grows with each order, so one that the driver gave up waiting for
	// cannot overtake the next.
	Serial uint64
	// Aborting warns that the connection to the kernel is about to be ended.
	// Without it, the order is to put Rules in force.
	Aborting bool
	Rules    []ruleText
}

// ruleText is a Rule on its way to another process.
type ruleText struct {
	Key, Text string
	Progress  faults.Progress
}

// notice is a call from a layer's process to the driver.
type notice struct {
	// Finish asks for Events.Finish of the rule with Key. Without it, the notice is
	// for Events.Changed.
	Finish bool
	Key    string
}
