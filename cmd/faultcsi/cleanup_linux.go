package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/faultcsi/faultcsi/internal/layers"
	"github.com/faultcsi/faultcsi/internal/storage"
)

func newCleanupCommand() *cobra.Command {
	config := storage.Config{Node: "this machine"}
	cmd := &cobra.Command{
		Use:   "cleanup --data-dir DIR",
		Short: "Free the mounts and loop devices that a killed node left on this machine",
		Long: "Free the mounts and loop devices that a killed node left on this machine.\n\n" +
			"It touches only those of the volumes in DIR, deletes no data, and refuses while a\n" +
			"driver is using DIR. Afterwards the directory can be removed, or served again.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := os.Stat(filepath.Join(config.Dir, "volumes")); err != nil {
				return fmt.Errorf("%s is not a faultcsi data directory: %w", config.Dir, err)
			}
			config.Layers = layers.NewManager(layers.Config{Dir: config.Dir})
			store, err := storage.Open(config)
			if err != nil {
				return err
			}
			defer store.Close()
			return store.Release(cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&config.Dir, "data-dir", "", "the driver's data directory")
	requireFlags(cmd, "data-dir")
	return cmd
}
