package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/lint"
)

var manifestExtensions = []string{".yaml", ".yml", ".json"}

func newLintCommand(*genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lint FILE...",
		Short: "Check the rules in manifests, with no cluster",
		Long: `Check the rules in manifests, with no cluster. It prints each rule as the driver will
read it, and fails on one that is invalid, or stands where it has no effect.

FILE is YAML or JSON, a directory of such files, or - for standard input.`,
		Example: `  faultcsi lint test/manifests
  helm template ./chart | faultcsi lint -`,
		Args: needs(1, unlimited),
	}
	output := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		findings := []lint.Finding{}
		for _, arg := range args {
			findings = append(findings, lintPath(arg, cmd.InOrStdin())...)
		}
		var text strings.Builder
		var problems int
		for _, finding := range findings {
			text.WriteString(oneLine(finding.String()) + "\n")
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

func lintPath(root string, stdin io.Reader) (findings []lint.Finding) {
	check := func(name string, content []byte, err error) {
		if err == nil && name == root && len(bytes.TrimSpace(content)) == 0 {
			err = errors.New("it is empty: did the command that wrote it fail?")
		}
		if err != nil {
			findings = append(findings, lint.Finding{File: name, Problem: err.Error()})
			return
		}
		findings = append(findings, lint.Check(name, content)...)
	}
	if root == "-" {
		content, err := readBounded(stdin)
		check(root, content, err)
		return findings
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		content, err := readFile(root)
		check(root, content, err)
		return findings
	}
	_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error { // errors become findings
		path := filepath.Join(root, name)
		if err != nil {
			check(path, nil, err)
		} else if !entry.IsDir() && slices.Contains(manifestExtensions, strings.ToLower(filepath.Ext(name))) {
			content, err := readFile(path)
			check(path, content, err)
		}
		return nil
	})
	return findings
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readBounded(file)
}

// readBounded reads just enough for lint.Check to refuse input that is too large.
func readBounded(input io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(input, lint.MaxFile+1))
}
