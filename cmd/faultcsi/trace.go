package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func newTraceCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace CLAIM|pv/NAME",
		Short: "Show a volume's CSI calls and events on one timeline",
		Long: `Show a volume's CSI calls, with the rules that fired in them, and its Kubernetes
events on one timeline. GAP is the pause before a call; for a retry it is the
caller's backoff. A call that breaks the CSI order is marked OUT OF ORDER.

It needs the permission to list the pods in the namespace faultcsi, and to forward
a port to them.`,
		Args:              needs(1, 1),
		ValidArgsFunction: completeTarget(kube, cobra.NoFileCompletions),
	}
	output := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, target, err := openTarget(kube, args[0])
		if err != nil {
			return err
		}
		moments, err := s.Timeline(cmd.Context(), target)
		if len(moments) == 0 && err != nil {
			return err
		}
		return errors.Join(err, output.print(cmd.OutOrStdout(), moments, func() string { return timelineTable(moments) }))
	}
	return cmd
}

func timelineTable(moments []faulttest.Moment) string {
	if len(moments) == 0 {
		return "no calls or events are recorded\n"
	}
	rows := [][]string{{"TIME", "GAP", "WHERE", "WHAT", "TOOK", "RESULT"}}
	for _, moment := range moments {
		if event := moment.Event; event != nil {
			what := event.Type + " " + event.Reason
			if event.Count > 1 {
				what += fmt.Sprintf(" x%d", event.Count)
			}
			rows = append(rows, []string{moment.Time.Local().Format(time.TimeOnly), "", event.Object, what, "", event.Message})
			continue
		}
		call := moment.Call
		gap, took, result := "+"+brief(moment.Gap), "", call.Result()
		if moment.Retry {
			gap += " retry"
		}
		if call.Finished {
			took = brief(call.Duration)
		}
		if len(call.Rules) > 0 {
			result = "[" + strings.Join(call.Rules, "; ") + "] " + result
		}
		if moment.Disorder != "" {
			result = "OUT OF ORDER (" + moment.Disorder + ") " + result
		}
		rows = append(rows, []string{call.Start.Local().Format("15:04:05.000"), gap, call.Node, string(call.RPC), took, result})
	}
	return table(rows)
}

func brief(d time.Duration) string {
	if d >= time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return fmt.Sprintf("%dms", d.Milliseconds())
}
