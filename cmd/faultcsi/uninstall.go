package main

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/install"
)

func newUninstallCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	return withInstaller(&cobra.Command{
		Use:   "uninstall",
		Short: "Remove the driver from the cluster",
		Long: `Uninstall deletes everything that install made, and waits until it has gone.
It refuses while volumes or snapshots of the driver exist, and lists them.
It also removes the rules on Nodes.`,
	}, kube, (*install.Installer).Uninstall)
}
