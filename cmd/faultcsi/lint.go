package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/lint"
	"github.com/faultcsi/faultcsi/internal/cli/terminal"
)

func newLintCommand(*genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lint FILE...",
		Short: "Check scenarios and the rules in manifests, with no cluster",
		Long: `Check the rules in manifests, with no cluster. It prints each rule as the driver will
read it, and fails on one that is invalid, or stands where it has no effect. A scenario
is checked as "faultcsi run" would read it.

FILE is YAML or JSON, a directory of such files, or - for standard input.`,
		Example: `  faultcsi lint test/manifests
  helm template ./chart | faultcsi lint -`,
		Args: needs(1, unlimited),
	}
	output := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		findings := []lint.Finding{}
		for _, arg := range args {
			findings = append(findings, lint.Path(arg, cmd.InOrStdin())...)
		}
		var text strings.Builder
		var problems int
		for _, finding := range findings {
			text.WriteString(terminal.OneLine(finding.String()) + "\n")
			if finding.Problem != "" {
				problems++
			}
		}
		if len(findings) == 0 {
			text.WriteString("no rules found\n")
		}
		if err := output.print(cmd.OutOrStdout(), findings, text.String); err != nil || problems == 0 {
			return err
		}
		return fmt.Errorf("%d problem(s)", problems)
	}
	return cmd
}
