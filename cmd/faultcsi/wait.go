package main

import (
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

func newWaitCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait TARGET... FAULT",
		Short: "Wait until a fault has fired",
		Long: `Wait until a fault has fired on each target; the claims of a workload count together.
It fails at once if the fault never can: if no rule names it, or the rule is refused
or has finished.

` + targetHelp,
		Example:           "  faultcsi wait data stuck-unpublish --fired 3 --timeout 1m",
		ValidArgsFunction: completeTargets(kube, completeFaults),
	}
	fired := cmd.Flags().Int("fired", 1, "how many times it must have fired")
	selector, bounded, output := addSelectorFlag(cmd), addTimeoutFlag(cmd, 5*time.Minute), addFormatFlag(cmd)
	cmd.Args = needsTargetAnd(1, selector)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := openSession(kube)
		if err != nil {
			return err
		}
		targets, err := s.targets(args[:len(args)-1], *selector)
		if err != nil {
			return err
		}
		ctx, cancel := bounded()
		defer cancel()
		reports, err := s.Wait(ctx, targets, args[len(args)-1], *fired)
		if err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), reports, func() string { return ruleLines(reports) })
	}
	return cmd
}
