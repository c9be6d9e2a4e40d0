//go:build linux

package layers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/layers/counts"
	"github.com/faultcsi/faultcsi/internal/layers/filerules"
	"github.com/faultcsi/faultcsi/internal/layers/fusefs"
	"github.com/faultcsi/faultcsi/internal/layers/process"
)

// fileVerb is the first argument of a process that serves a file layer.
const fileVerb = "file"

// Run is the whole work of a process that was started with process.Subcommand and
// these arguments. The process must exit when it returns.
func Run(ctx context.Context, args []string) error {
	signal.Ignore(unix.SIGPIPE) // The reader of its log may be a driver that has gone.
	switch {
	case len(args) == 3 && args[0] == fileVerb:
		return serveFiles(ctx, process.Dir(args[1]), args[2])
	case len(args) == 2 && args[0] == fusefs.DropPagesVerb:
		return fusefs.DropPages(args[1])
	case len(args) == 2 && args[0] == fusefs.DropNamesVerb:
		return fusefs.DropNames(args[1])
	}
	return fmt.Errorf("only the driver runs this command, and not with %q", args)
}

// serveFiles returns once the mount is gone.
func serveFiles(ctx context.Context, dir process.Dir, mountPoint string) error {
	launched := process.Inherit()
	s, listener, err := mountFiles(launched, dir, mountPoint)
	if launched.Report(err); err != nil {
		return err
	}
	go s.accept(listener)
	go s.sendChanges(ctx)
	select {
	case <-s.layer.Done():
	case <-ctx.Done():
		s.layer.StopCaching()
	}
	return nil
}

func mountFiles(launched process.Launched, dir process.Dir, mountPoint string) (*server, net.Listener, error) {
	defer launched.Backing.Close()
	listener, err := dir.Own()
	if err != nil {
		return nil, nil, err
	}
	// From here on Stop finds this process. Before, it may have come and gone.
	if !launched.Awaited() {
		return nil, nil, errors.New("the driver no longer waits for this layer")
	}
	table, err := counts.Open(dir.Path(countsFile))
	if err != nil {
		return nil, nil, err
	}
	layer, err := fusefs.Mount(fusefs.Config{
		Backing: fmt.Sprintf("/proc/self/fd/%d", launched.Backing.Fd()), MountPoint: mountPoint, SpillDir: string(dir),
	})
	if err != nil {
		return nil, nil, err
	}
	s := newServer(layer)
	s.rules = filerules.NewSet(table, s, layer.SetRules)
	return s, listener, nil
}
