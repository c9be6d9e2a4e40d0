package main

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

func newUninstallCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the driver from the cluster",
		Long: `Uninstall deletes everything that install made, and waits until it has gone. It puts
back the classes that install replaced, and the cluster's default class.
It refuses while volumes or snapshots of the driver exist, and lists them.
Even then it heals hung and stalled disks, under which a pod could not be deleted.
It also removes the rules on Nodes.`,
		Args: cobra.NoArgs,
	}
	bounded := addTimeoutFlag(cmd, installTimeout)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		installer, err := newInstaller(cmd, kube)
		if err != nil {
			return err
		}
		ctx, cancel := bounded()
		defer cancel()
		return installer.Uninstall(ctx)
	}
	return cmd
}
