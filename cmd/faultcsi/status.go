package main

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func newStatusCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [TARGET...]",
		Short: "Show each rule's state and how often it fired",
		Long: `Show each rule's state and how often it fired: for some targets, or for the namespace
and the nodes.

` + targetHelp,
		Example:           "  faultcsi status -A --watch",
		ValidArgsFunction: completeTargets(kube, nil),
	}
	watch := cmd.Flags().BoolP("watch", "w", false, "print the status again whenever it changes")
	scope, output := addScopeFlags(cmd), addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := openSession(kube)
		if err != nil {
			return err
		}
		ctx, where := cmd.Context(), scope.scope(s.namespace)
		read, updates := func() ([]faulttest.Report, error) { return s.StatusAll(ctx, where) }, s.WatchAll(ctx, where)
		if len(args) > 0 {
			if scope.given() {
				return errors.New("give either a target or -A and -l, not both")
			}
			targets, err := s.targets(args, "")
			if err != nil {
				return err
			}
			read, updates = func() ([]faulttest.Report, error) { return s.Status(ctx, targets) }, s.Watch(ctx, targets)
		}
		show := func(reports []faulttest.Report) error {
			return output.print(cmd.OutOrStdout(), reports, func() string {
				return statusTable(reports, scope.allNamespaces) + sparedLines(reports, scope.allNamespaces)
			})
		}
		if *watch {
			return showEach(cmd, updates, map[format]string{"": "\n", "yaml": "---\n"}[*output], show)
		}
		reports, err := read()
		if err != nil {
			return err
		}
		return show(reports)
	}
	return cmd
}

// showEach fails only if an error ends the updates. One that may pass is a warning.
func showEach(cmd *cobra.Command, updates iter.Seq2[[]faulttest.Report, error], separator string, show func([]faulttest.Report) error) error {
	var before string
	for reports, err := range updates {
		if errors.Is(err, faulttest.ErrInterrupted) {
			cmd.PrintErrln("warning:", err)
			continue
		}
		if err != nil {
			return err
		}
		fmt.Fprint(cmd.OutOrStdout(), before)
		before = separator
		if err := show(reports); err != nil {
			return err
		}
	}
	return nil
}

func statusTable(reports []faulttest.Report, withNamespace bool) string {
	rows := [][]string{{"NAMESPACE", "TARGET", "RULE", "STATE", "FIRED", "SOURCE", "NOTE"}}
	for _, report := range reports {
		row := func(rule, state, fired string, source faults.Source, note string) {
			rows = append(rows, []string{cmp.Or(report.Target.Namespace, "-"), report.Target.String(), rule, state, fired, cmp.Or(string(source), "-"), note})
		}
		if report.Error != "" {
			row("-", "invalid", "-", report.Source, report.Error)
		}
		if report.State != "" {
			row("-", string(report.State), "-", "", report.Reason)
		}
		for _, rule := range report.Rules {
			state, note := string(rule.State), rule.Reason
			if rule.Removed {
				state += " (removed)"
			}
			if rule.Seed != nil {
				note = fmt.Sprintf("seed=%d %s", *rule.Seed, note)
			}
			row(rule.Rule, state, strconv.FormatInt(rule.Fired, 10), cmp.Or(rule.Source, report.Source), note)
		}
	}
	if len(rows) == 1 {
		return "no rules are set\n"
	}
	if !withNamespace {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 0, 1)
		}
	}
	return terminal.Table(rows)
}

// sparedLines names each claim that its Namespace's rules do not reach.
func sparedLines(reports []faulttest.Report, withNamespace bool) string {
	var text strings.Builder
	for _, report := range reports {
		name := report.Target.String()
		if withNamespace {
			name += " in " + report.Target.Namespace
		}
		for _, rule := range report.Spared {
			fmt.Fprintf(&text, "%s is spared the Namespace's %s, by the annotation %s of its %s\n", name, terminal.OneLine(rule), faults.RulesKey, report.Source)
		}
	}
	return text.String()
}
