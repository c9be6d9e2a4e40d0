//go:build linux

// Command cluster starts, updates and removes the local cluster. The Makefile's cluster-* targets run it.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/faultcsi/faultcsi/test/cluster"
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("cluster: ", err)
	}
}

func run() error {
	if os.Getpid() == 1 {
		return cluster.Init(context.Background(), os.Args[1:])
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// The filesystem tools are in sbin, which a user's PATH often lacks.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	root := &cobra.Command{Use: "cluster", Short: "A real Kubernetes cluster in Linux namespaces", SilenceUsage: true, SilenceErrors: true}
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(buildCommand(), upCommand(), downCommand(), reloadCommand(), loadCommand(), onNodeCommand(),
		nodeCommand("kill", "End a node's processes and mounts at once, and keep its disk and loop devices", cluster.Node.Kill),
		nodeCommand("start", "Start a killed node, and wait until it is ready", cluster.Node.Start),
		nodeCommand("reboot", "Kill a node, detach its loop devices, and start it", cluster.Node.Reboot),
	)
	return root.ExecuteContext(ctx)
}

func buildCommand() *cobra.Command {
	var extras []string
	cmd := &cobra.Command{
		Use:   "build CACHE",
		Short: "Build the cluster's programs into a cache directory, unless they are there",
		Args:  cobra.ExactArgs(1),
		RunE:  func(cmd *cobra.Command, args []string) error { return cluster.Build(cmd.Context(), args[0], extras) },
	}
	addExtrasFlag(cmd, &extras)
	return cmd
}

func addExtrasFlag(cmd *cobra.Command, extras *[]string) {
	cmd.Flags().StringSliceVar(extras, "extras", nil, "further programs and images: examples, external")
}

func upCommand() *cobra.Command {
	var options cluster.Options
	cmd := &cobra.Command{
		Use:   "up CACHE",
		Short: "Start the cluster from the programs in a cache directory",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Cache = args[0]
			return cluster.Up(cmd.Context(), options)
		},
	}
	addExtrasFlag(cmd, &options.Extras)
	flags := cmd.Flags()
	flags.IntVar(&options.Nodes, "nodes", 2, "how many nodes to start")
	flags.BoolVar(&options.Snapshots, "snapshots", true, "install the snapshot CRDs and controller")
	flags.StringVar(&options.Driver, "driver", "", "the faultcsi `program` to make the driver's image of")
	flags.BoolVar(&options.Install, "install", false, "apply deploy/kubernetes and wait for the driver")
	flags.StringVar(&options.Kubernetes, "kubernetes", "", "a `directory` of Kubernetes programs to run in place of the pinned ones")
	return cmd
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Remove the cluster, in whatever state it is",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cluster.Down(cmd.Context()) },
	}
}

func reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload PROGRAM",
		Short: "Run a new build of the driver",
		Args:  cobra.ExactArgs(1),
		RunE: onCluster(func(ctx context.Context, c *cluster.Cluster, args []string) error {
			return c.ReloadDriver(ctx, args[0])
		}),
	}
}

func loadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "load ARCHIVE",
		Short: "Import an image archive on every node",
		Args:  cobra.ExactArgs(1),
		RunE: onCluster(func(ctx context.Context, c *cluster.Cluster, args []string) error {
			return c.LoadImage(ctx, args[0])
		}),
	}
}

func nodeCommand(name, short string, do func(cluster.Node, context.Context) error) *cobra.Command {
	return &cobra.Command{
		Use:   name + " NODE",
		Short: short,
		Args:  cobra.ExactArgs(1),
		RunE: onCluster(func(ctx context.Context, c *cluster.Cluster, args []string) error {
			node, err := c.Node(args[0])
			if err != nil {
				return err
			}
			return do(node, ctx)
		}),
	}
}

func onNodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "on-node NODE COMMAND...",
		Short: "Run a command in a node's namespaces",
		Args:  cobra.MinimumNArgs(2),
		RunE: onCluster(func(ctx context.Context, c *cluster.Cluster, args []string) error {
			node, err := c.Node(args[0])
			if err != nil {
				return err
			}
			command, err := node.Command(ctx, args[1:]...)
			if err != nil {
				return err
			}
			if command.Err != nil {
				return command.Err
			}
			return syscall.Exec(command.Path, command.Args, command.Environ())
		}),
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func onCluster(run func(context.Context, *cluster.Cluster, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := cluster.Open()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}
