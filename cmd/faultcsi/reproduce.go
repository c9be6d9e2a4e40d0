package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/reproduce"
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
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		examples, err := chooseExamples(names, *all)
		if err != nil {
			return err
		}
		progress, err := (&resultFlags{junit: *junit, output: new(format)}).begin()
		if err != nil {
			return err
		}
		runner, err := newRunner(cmd.Context(), kube, progress)
		if err != nil {
			return err
		}
		runner.Hasty = true
		run := report.Run{Title: "faultcsi reproduce", Start: time.Now()}
		run.Trials = reproduce.Run(cmd.Context(), runner, examples)
		run.Duration = time.Since(run.Start)
		summary, err := reproduce.Summarize(run.Trials, *all)
		fmt.Fprintf(cmd.OutOrStdout(), "%s in %s\n", summary, run.Duration.Round(100*time.Millisecond))
		return errors.Join(err, writeResult(*junit, run, report.WriteJUnit), runner.Close(cmd.Context()))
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
