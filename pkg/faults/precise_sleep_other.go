//go:build !linux

package faults

import "time"

// sleepPrecisely need not be precise where no layer runs.
func sleepPrecisely(d time.Duration) { time.Sleep(d) }
