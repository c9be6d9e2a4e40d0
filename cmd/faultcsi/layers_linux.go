package main

import (
	"github.com/spf13/cobra"

	"github.com/faultcsi/faultcsi/internal/layers"
	"github.com/faultcsi/faultcsi/internal/layers/process"
)

func newLayersCommand() *cobra.Command {
	var endpoint string
	cmd := &cobra.Command{
		Use:    "layers --endpoint unix://PATH",
		Short:  "Start the processes that serve a node's layers, outside the driver's container",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			startLogging(false)
			return process.ServeLauncher(cmd.Context(), endpoint)
		},
	}
	cmd.Flags().StringVar(&endpoint, "endpoint", "", "the socket that the driver's --layers-endpoint names")
	requireFlags(cmd, "endpoint")
	return cmd
}

func newLayerCommand() *cobra.Command {
	return &cobra.Command{
		Use:                process.Subcommand,
		Short:              "Serve one volume's layer",
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			startLogging(false)
			return layers.Run(cmd.Context(), args)
		},
	}
}
