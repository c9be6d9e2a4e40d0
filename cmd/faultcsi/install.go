package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/install"
)

func newInstallCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	options := install.DefaultOptions()
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or update the driver on the cluster",
		Long: `Install applies the embedded manifests and waits until the driver is ready on
every node. If it cannot become ready, install says why. It is safe to run again.`,
		Example: `  faultcsi install
  faultcsi install --kubelet-dir /var/lib/k0s/kubelet`,
	}
	cmd.Flags().StringVar(&options.Image, "image", options.Image, "the driver's image")
	cmd.Flags().StringVar(&options.KubeletDir, "kubelet-dir", options.KubeletDir, "kubelet's root directory on the nodes")
	return withInstaller(cmd, kube, func(installer *install.Installer, ctx context.Context) error {
		return installer.Install(ctx, options)
	})
}

// withInstaller makes cmd run work on the cluster, within --timeout.
func withInstaller(cmd *cobra.Command, kube *genericclioptions.ConfigFlags, work func(*install.Installer, context.Context) error) *cobra.Command {
	bounded := addTimeoutFlag(cmd, 5*time.Minute)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := clusterConfig(kube)
		if err != nil {
			return err
		}
		installer, err := install.New(config, cmd.OutOrStdout())
		if err != nil {
			return err
		}
		ctx, cancel := bounded()
		defer cancel()
		return work(installer, ctx)
	}
	return cmd
}
