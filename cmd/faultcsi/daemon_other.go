//go:build !linux

package main

import "github.com/spf13/cobra"

// daemonCommands returns none: the driver runs only on Linux.
func daemonCommands() []*cobra.Command { return nil }
