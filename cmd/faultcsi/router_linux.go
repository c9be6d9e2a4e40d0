package main

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/faultcsi/faultcsi/internal/cluster/router"
)

func newRouterCommand() *cobra.Command {
	var endpoint, httpAddress string
	var verbose bool
	cmd := &cobra.Command{
		Use:   "router --endpoint unix://PATH",
		Short: "Run the cluster-wide CSI controller",
		Long: "Run the CSI controller that the sidecars call. It sends each call to the node that\n" +
			"owns the volume, and moves volumes between nodes. It runs only in its pod.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			startLogging(verbose)
			cluster, err := rest.InClusterConfig()
			if err != nil {
				return err
			}
			return router.Serve(cmd.Context(), cluster, endpoint, httpAddress)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&endpoint, "endpoint", "", "the socket to serve CSI on")
	flags.StringVar(&httpAddress, "http-address", "", "serve /healthz and /metrics here")
	flags.BoolVarP(&verbose, "verbose", "v", false, "also log why leftovers cannot be cleared up yet")
	requireFlags(cmd, "endpoint")
	return cmd
}
