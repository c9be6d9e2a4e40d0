package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func newInjectCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inject TARGET... RULE...",
		Short: "Add rules, and return when the driver has them in force",
		Long: `Add rules to those already set, and return when the driver has them in force. On a
claim with no volume yet it returns at once. A rule that is refused, or cannot take
effect on a running pod, is taken back from all targets and the command fails.

--restart replaces the pods where the fault needs that: to give them a layer that they
lack, or to provoke a fault of mounting or unmounting. A Deployment is scaled to zero
and back, and a pod with no controller is created again.

` + targetHelp,
		Example: `  faultcsi inject data stuck-unpublish
  faultcsi inject data error rpc=NodeStageVolume message="disk on fire" times=3
  faultcsi inject statefulset/db disk-full
  faultcsi inject pod/db-0 pod/db-1 slow-io --restart
  faultcsi inject -l app=db read-only
  faultcsi inject namespace/shop disk-full pvc=data-db-1
  faultcsi inject node/node1 driver-down for=30s`,
		ValidArgsFunction: completeTargets(kube, completeRule),
	}
	restart := cmd.Flags().Bool("restart", false, "replace the pods where the fault needs that; --timeout is then 5m by default")
	selector, bounded, output := addSelectorFlag(cmd), addTimeoutFlag(cmd, time.Minute), addFormatFlag(cmd)
	cmd.Args = needsTargetAnd(1, selector)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := openSession(kube)
		if err != nil {
			return err
		}
		var options []faulttest.Option
		if *restart {
			options = append(options, faulttest.Restart)
		}
		if *restart && !cmd.Flags().Changed("timeout") {
			cobra.CheckErr(cmd.Flags().Set("timeout", "5m"))
		}
		ctx, cancel := bounded()
		defer cancel()
		targets, rules, err := s.targetsAndRest(ctx, args, *selector)
		if err != nil {
			return err
		}
		reports, err := s.Inject(ctx, targets, ruleText(rules), options...)
		if err != nil {
			return err
		}
		s.warnOfPassedOver(ctx, cmd, targets)
		return output.print(cmd.OutOrStdout(), reports, func() string { return ruleLines(reports) })
	}
	return cmd
}

// isFreeText reports whether some fault has an option of this name that takes any text.
func isFreeText(name string) bool {
	return slices.ContainsFunc(faults.All(), func(fault *faults.Fault) bool {
		return slices.ContainsFunc(fault.AllOptions(), func(o faults.Option) bool { return o.FreeText && strings.EqualFold(o.Name, name) })
	})
}

// ruleText joins arguments into rules. The shell has taken the quotes off
// message="disk on fire", so they are put back.
func ruleText(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = arg
		name, value, isOption := strings.Cut(arg, "=")
		if isOption && isFreeText(name) && !isQuoted(value) {
			words[i] = name + "=" + faults.Quote(value)
		}
	}
	return strings.Join(words, " ")
}

func isQuoted(value string) bool {
	return len(value) >= 2 && strings.ContainsRune(`"'`, rune(value[0])) && value[len(value)-1] == value[0]
}

// ruleLines gives each rule a line of its own.
func ruleLines(reports []faulttest.Report) string {
	var text strings.Builder
	for _, report := range reports {
		for _, rule := range report.Rules {
			line := fmt.Sprintf("%s: %s is %s", report.Target, rule.Rule, rule.State)
			if rule.Fired > 0 {
				line += fmt.Sprintf(", fired %d", rule.Fired)
			}
			if rule.Reason != "" {
				line += ": " + rule.Reason
			}
			text.WriteString(terminal.OneLine(line) + "\n")
		}
		for _, pod := range report.Restarted {
			fmt.Fprintf(&text, "%s: restarted pod/%s\n", report.Target, pod)
		}
	}
	return text.String() + sparedLines(reports, false)
}
