package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/faultcsi/faultcsi/internal/cli/check"
)

func newCheckCommand() *cobra.Command {
	var dataDir string
	cmd := &cobra.Command{
		Use:   "check --data-dir DIR",
		Short: "Say which faults and features will differ on this node",
		Long: "Say which faults and features will differ on this node, one a line. It prints nothing\n" +
			"if none will. Run it as root; install runs it in each node's pod.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := filepath.Abs(dataDir)
			if err != nil {
				return err
			}
			node, err := check.Probe(dir)
			if err != nil {
				return err
			}
			for _, difference := range node.Differences() {
				fmt.Fprintln(cmd.OutOrStdout(), difference)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the driver's data directory")
	requireFlags(cmd, "data-dir")
	return cmd
}
