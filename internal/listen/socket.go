// Package listen opens what the router and the nodes listen on: the Unix sockets
// that CSI endpoints name, and the HTTP port for probes and metrics.
package listen

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// SocketPath returns the socket that an endpoint such as unix:///run/csi.sock names.
func SocketPath(endpoint string) (string, error) {
	path := strings.TrimPrefix(strings.TrimPrefix(endpoint, "unix:"), "//")
	if path == "" || strings.Contains(path, "://") {
		return "", fmt.Errorf("the endpoint %q is not of the form unix://PATH", endpoint)
	}
	return filepath.Abs(path)
}

// Socket replaces a socket that a dead process left. The new one's file outlives
// its listener, so that callers are refused rather than told it does not exist.
func Socket(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	if err := RemoveSocket(path); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// RemoveSocket deletes a socket if it is there, and refuses to delete anything else.
func RemoveSocket(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	return os.Remove(path)
}
