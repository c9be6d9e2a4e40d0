package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/terminal"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func newTraceCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace TARGET...",
		Short: "Show volumes' CSI calls and events on one timeline",
		Long: `Show volumes' CSI calls, with the rules that fired in them, and their Kubernetes
events on one timeline. GAP is the pause before a call; for a retry it is the
caller's backoff. A call that breaks the CSI order is marked OUT OF ORDER. Polls,
such as NodeGetVolumeStats, are hidden unless they failed or a rule fired in them.

It needs the permission to list the pods in the namespace faultcsi, and to forward
a port to them.

` + targetHelp,
		Example: `  faultcsi trace data
  faultcsi trace statefulset/db --since 5m`,
		ValidArgsFunction: completeTargets(kube, nil),
	}
	var since sinceFlag
	cmd.Flags().Var(&since, "since", "leave out what ended earlier: an age such as 5m, or a time such as 2026-01-02T15:04:05Z")
	polls := cmd.Flags().Bool("polls", false, "show polls too")
	selector, output := addSelectorFlag(cmd), addFormatFlag(cmd)
	cmd.Args = needsTargetAnd(0, selector)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := openSession(kube)
		if err != nil {
			return err
		}
		targets, err := s.targets(args, *selector)
		if err != nil {
			return err
		}
		moments, err := s.Timeline(cmd.Context(), targets)
		if len(moments) == 0 && err != nil {
			return err
		}
		moments, hidden := pickMoments(moments, since.Time, *polls)
		return errors.Join(err, output.print(cmd.OutOrStdout(), moments, func() string {
			if hidden > 0 {
				return timelineTable(moments) + fmt.Sprintf("%d poll(s) hidden; --polls shows them\n", hidden)
			}
			return timelineTable(moments)
		}))
	}
	return cmd
}

// sinceFlag is the value of --since.
type sinceFlag struct{ time.Time }

func (*sinceFlag) String() string { return "" }
func (*sinceFlag) Type() string   { return "when" }

func (f *sinceFlag) Set(text string) (err error) {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		f.Time = time.Now().Add(-age)
		return nil
	}
	if f.Time, err = time.Parse(time.RFC3339, text); err != nil {
		return errors.New("give an age with its unit, such as 90s, 5m or 2h, or a time such as 2026-01-02T15:04:05Z")
	}
	return nil
}

// pickMoments also counts the polls that it hides.
func pickMoments(moments []faulttest.Moment, since time.Time, polls bool) (picked []faulttest.Moment, hidden int) {
	recent := slices.DeleteFunc(moments, func(m faulttest.Moment) bool { return m.End().Before(since) })
	picked = slices.DeleteFunc(recent, func(m faulttest.Moment) bool { return m.IsPoll() && !polls })
	return picked, len(recent) - len(picked)
}

func timelineTable(moments []faulttest.Moment) string {
	if len(moments) == 0 {
		return "no calls or events are recorded\n"
	}
	rows := [][]string{{"TARGET", "TIME", "GAP", "WHERE", "WHAT", "TOOK", "RESULT"}}
	for _, moment := range moments {
		if event := moment.Event; event != nil {
			what := event.Type + " " + event.Reason
			if event.Count > 1 {
				what += fmt.Sprintf(" x%d", event.Count)
			}
			rows = append(rows, []string{moment.Target.String(), moment.Time.Local().Format(time.TimeOnly), "", event.Object, what, "", event.Message})
			continue
		}
		call := moment.Call
		gap, took, result := "+"+report.Brief(moment.Gap), "", call.Result()
		if moment.Retry {
			gap += " retry"
		}
		if call.Finished {
			took = report.Brief(call.Duration)
		}
		if len(call.Rules) > 0 {
			result = "[" + strings.Join(call.Rules, "; ") + "] " + result
		}
		if moment.Disorder != "" {
			result = "OUT OF ORDER (" + moment.Disorder + ") " + result
		}
		rows = append(rows, []string{moment.Target.String(), call.Start.Local().Format("15:04:05.000"), gap, call.Node, string(call.RPC), took, result})
	}
	if !slices.ContainsFunc(moments, func(m faulttest.Moment) bool { return m.Target != moments[0].Target }) {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return terminal.Table(rows)
}
