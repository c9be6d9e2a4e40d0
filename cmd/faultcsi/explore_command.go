package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/explore"
	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
)

// workloadFlags mean nothing to the command form of explore.
var workloadFlags = []string{"selector", "check", "faults", "except", "destructive", "node-wide", "hold", "patience", "for", "seed", "max-broken"}

// exploreCommand is "faultcsi explore -- COMMAND".
func exploreCommand(cmd *cobra.Command, kube *genericclioptions.ConfigFlags, f *exploreFlags, results *resultFlags, args []string) error {
	if cmd.ArgsLenAtDash() > 0 {
		return errors.New("give either a running workload or a command after --, not both")
	}
	if len(args) == 0 || args[0] == "" {
		return errors.New("give a command after --")
	}
	for _, name := range workloadFlags {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is not for a command, which is its own check and takes --calls, --setup, --parallel and --save", name)
		}
	}
	calls, err := explore.ChooseCalls(f.calls)
	if err := errors.Join(err, f.check(cmd)); err != nil {
		return err
	}
	command := explore.Command{Argv: args, Setup: f.Application.Setup, Calls: calls, Parallel: f.Parallel, Dir: f.Dir}
	run := report.Run{Title: "faultcsi explore -- " + report.ShellQuote(args...)}
	return withRunner(cmd, kube, results, &run, func(runner *scenario.Runner) error { return command.Explore(cmd.Context(), runner, &run) })
}
