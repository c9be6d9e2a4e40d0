package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func newStatusCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [TARGET]",
		Short: "Show each rule's state and how often it fired",
		Long: `Show each rule's state and how often it fired: for one target, or for the namespace
and the nodes.

` + targetHelp,
		Example:           "  faultcsi status -A --watch",
		Args:              needs(0, 1),
		ValidArgsFunction: completeTarget(kube, cobra.NoFileCompletions),
	}
	watch := cmd.Flags().BoolP("watch", "w", false, "print the status again whenever it changes")
	scope, output := addScopeFlags(cmd), addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := openSession(kube)
		if err != nil {
			return err
		}
		read := func(ctx context.Context) ([]faulttest.Report, error) {
			return s.StatusAll(ctx, scope.scope(s.namespace))
		}
		if len(args) > 0 {
			if scope.given() {
				return errors.New("give either a target or -A and -l, not both")
			}
			target, err := faulttest.ParseTarget(s.namespace, args[0])
			if err != nil {
				return err
			}
			read = func(ctx context.Context) ([]faulttest.Report, error) { return s.Status(ctx, target) }
		}
		show := func(reports []faulttest.Report) error {
			return output.print(cmd.OutOrStdout(), reports, func() string { return statusTable(reports, scope.allNamespaces) })
		}
		reports, err := read(cmd.Context())
		if err != nil {
			return err
		}
		if err := show(reports); err != nil || !*watch {
			return err
		}
		return watchStatus(cmd, reports, read, func(reports []faulttest.Report) error {
			fmt.Fprint(cmd.OutOrStdout(), map[format]string{"": "\n", "yaml": "---\n"}[*output])
			return show(reports)
		})
	}
	return cmd
}

// watchStatus looks once a second, which is as often as the driver writes.
func watchStatus(cmd *cobra.Command, shown []faulttest.Report,
	read func(context.Context) ([]faulttest.Report, error), show func([]faulttest.Report) error,
) error {
	for ctx, seconds := cmd.Context(), time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-seconds:
		}
		switch reports, err := read(ctx); {
		case ctx.Err() != nil:
		case errors.Is(err, faulttest.ErrNotFound):
			return err
		case err != nil:
			cmd.PrintErrln("warning:", err)
		case !reflect.DeepEqual(reports, shown):
			if err := show(reports); err != nil {
				return err
			}
			shown = reports
		}
	}
}

func statusTable(reports []faulttest.Report, withNamespace bool) string {
	if len(reports) == 0 {
		return "no rules are set\n"
	}
	rows := [][]string{{"NAMESPACE", "TARGET", "RULE", "STATE", "FIRED", "SOURCE", "NOTE"}}
	for _, report := range reports {
		row := func(rule, state, fired, note string) {
			rows = append(rows, []string{cmp.Or(report.Target.Namespace, "-"), report.Target.String(), rule, state, fired, cmp.Or(string(report.Source), "-"), note})
		}
		if report.Error != "" {
			row("-", "invalid", "-", report.Error)
		}
		for _, rule := range report.Rules {
			state, note := string(rule.State), rule.Reason
			if rule.Removed {
				state += " (removed)"
			}
			if rule.Seed != nil {
				note = fmt.Sprintf("seed=%d %s", *rule.Seed, note)
			}
			row(rule.Rule, state, strconv.FormatInt(rule.Fired, 10), note)
		}
	}
	if !withNamespace {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 0, 1)
		}
	}
	return table(rows)
}
