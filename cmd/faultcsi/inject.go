package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func newInjectCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inject TARGET RULE...",
		Short: "Add rules, and return when the driver has them in force",
		Long: `Add rules to those already set, and return when the driver has them in force. On a
claim with no volume yet it returns at once. A rule that is refused, or cannot take
effect on the running pod, is taken back and the command fails.

` + targetHelp,
		Example: `  faultcsi inject data stuck-unpublish
  faultcsi inject data error rpc=NodeStageVolume message="disk on fire" times=3
  faultcsi inject namespace/shop disk-full pvc=data-db-1
  faultcsi inject node/node1 driver-down for=30s`,
		Args:              needs(2, unlimited),
		ValidArgsFunction: completeTarget(kube, completeRule),
	}
	bounded, output := addTimeoutFlag(cmd, time.Minute), addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, target, err := openTarget(kube, args[0])
		if err != nil {
			return err
		}
		ctx, cancel := bounded()
		defer cancel()
		reports, err := s.Inject(ctx, target, ruleText(args[1:]))
		if err != nil {
			return err
		}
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
			text.WriteString(oneLine(line) + "\n")
		}
	}
	return text.String() + sparedLines(reports, false)
}
