package main

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/faultcsi/faultcsi/internal/node"
	"github.com/faultcsi/faultcsi/internal/trace"
)

func newServeCommand() *cobra.Command {
	var config node.Config
	var keepFree resource.QuantityValue
	var inCluster, verbose bool
	cmd := &cobra.Command{
		Use:   "serve --endpoint unix://PATH --data-dir DIR --node-id NAME",
		Short: "Run the CSI driver of one node",
		Long: "Run the CSI driver of one node, as root.\n\n" +
			"With only the three required flags it contacts nothing. Rules then come from the\n" +
			"CreateVolume parameter faultcsi.io/faults, and change through ControllerModifyVolume.\n" +
			"With --in-cluster or --kubeconfig, they also come from annotations.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			startLogging(verbose)
			if config.MaxAttached < 0 {
				return errors.New("--max-volumes cannot be negative")
			}
			config.KeepFree = keepFree.Value()
			if config.KeepFree < 0 {
				return errors.New("--keep-free cannot be negative")
			}
			if inCluster {
				config.Kubernetes, err = rest.InClusterConfig()
			} else if kubeconfig := cmd.Flag("kubeconfig").Value.String(); kubeconfig != "" {
				config.Kubernetes, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
			}
			if err != nil {
				return err
			}
			n, err := node.New(cmd.Context(), config)
			if err != nil {
				return err
			}
			return n.Run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Endpoint, "endpoint", "", "the socket to serve CSI on")
	flags.StringVar(&config.Dir, "data-dir", "", "the directory that holds the volumes")
	flags.StringVar(&config.Node, "node-id", "", "this node's name")
	flags.IntVar(&config.MaxAttached, "max-volumes", 0, "the most volumes that can be attached at once; 0 for no limit")
	flags.Var(&keepFree, "keep-free", "how much of the data directory's disk volumes must leave, such as 5Gi; 0 to follow kubelet's default eviction thresholds")
	flags.BoolVar(&inCluster, "in-cluster", false, "read rules from annotations, as this pod's service account")
	flags.StringVar(&config.RegistrationDir, "registration-dir", "", "register with kubelet through this directory")
	flags.StringVar(&config.NodeNamespaces, "node-namespaces", "", "where the node's /proc/1/ns is mounted, if its mount namespace is not ours")
	flags.StringVar(&config.LayersEndpoint, "layers-endpoint", "", "have the container at this socket start the layers, so that they outlive this one")
	flags.StringVar(&config.HTTPAddress, "http-address", "", "serve /healthz and /metrics here")
	flags.StringVar(&config.TraceAddress, "trace-address", trace.Address, "serve the history of calls here, if there is a cluster")
	flags.StringVar(&config.PeerAddress, "peer-address", "", "serve the router and other nodes here")
	flags.BoolVarP(&verbose, "verbose", "v", false, "also log the calls that change nothing")
	requireFlags(cmd, "endpoint", "data-dir", "node-id")
	return cmd
}
