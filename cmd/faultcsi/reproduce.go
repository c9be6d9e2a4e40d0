package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/faultcsi/faultcsi/internal/cli/reproduce"
	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func newReproduceCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reproduce [FAULT...]",
		Short: "Show faults on the cluster, heal them and check the data",
		Long: `Run each fault's example in a namespace of its own: wait for the symptom, print what
Kubernetes reported, heal, check the data and clean up. With no arguments it runs
the eight faults of mounts that fail or stick. It fails if a fault does not show or does not heal.

A node-wide fault runs by itself, and strikes every faultcsi volume on one node.`,
		Example: `  faultcsi reproduce
  faultcsi reproduce disk-full bad-superblock
  faultcsi reproduce --all --junit report.xml`,
		ValidArgsFunction: completeFaults,
	}
	all := cmd.Flags().Bool("all", false, "run every fault, and skip those that the cluster cannot show")
	junit := cmd.Flags().String("junit", "", "write a JUnit report to this `file`")
	cmd.RunE = func(cmd *cobra.Command, names []string) (err error) {
		examples, err := chooseExamples(names, *all)
		if err != nil {
			return err
		}
		config, err := clusterConfig(kube)
		if err != nil {
			return err
		}
		config.WarningHandler = rest.NoWarnings{} // they would tear the progress lines
		cluster, err := sandbox.Connect(config)
		if err != nil {
			return err
		}
		if err := cluster.Faults.CheckInstalled(cmd.Context()); err != nil {
			return err
		}
		var report *os.File
		if *junit != "" { // opened first, so that a bad path does not waste a run
			if report, err = os.Create(*junit); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, report.Close()) }()
		}

		signal.Ignore(syscall.SIGPIPE) // else "| head" would end the process with its faults still set
		start := time.Now()
		// The printer moves the cursor, so it writes past the command's escaping and does its own.
		printer := reproduce.NewPrinter(os.Stdout, term.IsTerminal(int(os.Stdout.Fd())))
		results := reproduce.Run(cmd.Context(), cluster, examples, printer)
		summary, err := reproduce.Summarize(results, *all)
		fmt.Fprintf(cmd.OutOrStdout(), "%s in %s\n", summary, time.Since(start).Round(100*time.Millisecond))
		if report != nil {
			err = errors.Join(err, reproduce.WriteJUnit(report, results, time.Since(start)))
		}
		return err
	}
	return cmd
}

func chooseExamples(names []string, all bool) ([]*reproduce.Example, error) {
	if all && len(names) > 0 {
		return nil, errors.New("give either faults or --all, not both")
	}
	if len(names) == 0 {
		for _, fault := range faults.All() {
			if all || fault.Section == faults.MountReports {
				names = append(names, fault.Name)
			}
		}
	}
	var examples []*reproduce.Example
	for _, name := range names {
		example, err := reproduce.Load(name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(examples, func(e *reproduce.Example) bool { return e.Fault == example.Fault }) {
			examples = append(examples, example)
		}
	}
	return examples, nil
}
