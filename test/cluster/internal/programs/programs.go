//go:build linux

// Package programs builds Kubernetes, etcd, containerd and the CSI sidecars from the pinned tools module.
package programs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

const (
	kubernetesModule = "k8s.io/kubernetes"
	snapshotAPI      = "github.com/kubernetes-csi/external-snapshotter/client/v8"
	etcdPackage      = "go.etcd.io/etcd/server/v3"
	runcPackage      = "github.com/opencontainers/runc"
)

// Set is the programs that one version of the tools module pins, in their place in the cache.
type Set struct {
	module string
	dir    string
}

// Locate finds the place in cache for the programs of the tools module. It builds nothing.
func Locate(module, cache string) (Set, error) {
	pins, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return Set{}, err
	}
	dir, err := filepath.Abs(filepath.Join(cache, fmt.Sprintf("cluster-%s-%.6x", runtime.GOARCH, sha256.Sum256(pins))))
	return Set{module: module, dir: dir}, err
}

// Dir holds everything that is cached for the set.
func (s Set) Dir() string { return s.dir }

// Bin holds the programs.
func (s Set) Bin() string { return filepath.Join(s.dir, "bin") }

// SnapshotCRDs is the manifest of the snapshot API. It is written last, so it also marks a finished build.
func (s Set) SnapshotCRDs() string { return filepath.Join(s.dir, "snapshot-crds.yaml") }

// Built reports whether every program is in the cache.
func (s Set) Built() bool {
	_, err := os.Stat(s.SnapshotCRDs())
	return err == nil
}

// Build builds the programs that the cache lacks. After an interruption it goes on where it stopped.
func (s Set) Build(ctx context.Context) error {
	if err := os.MkdirAll(s.Bin(), 0o755); err != nil {
		return err
	}
	lock, err := shell.Lock(s.Bin())
	if err != nil {
		return err
	}
	defer lock.Close()
	if s.Built() {
		return nil
	}

	log.Printf("Building the cluster's programs into %s. This happens once, and takes about 12 minutes on two cores.", s.dir)
	tools, err := s.query(ctx, "list", "tool")
	if err != nil {
		return err
	}
	packages := strings.Fields(tools)
	for i, pkg := range packages {
		log.Printf("[%2d/%d] %s", i+1, len(packages), programName(pkg))
		if err := s.build(ctx, pkg); err != nil {
			return err
		}
	}
	return s.collectSnapshotCRDs(ctx)
}

func programName(pkg string) string {
	if pkg == etcdPackage {
		return "etcd"
	}
	return path.Base(pkg)
}

func (s Set) build(ctx context.Context, pkg string) error {
	target := filepath.Join(s.Bin(), programName(pkg))
	if _, err := os.Stat(target); err == nil {
		return nil
	}
	cgo, tags, ldflags := "0", "no_btrfs,no_devmapper,no_zfs", "-s -w"
	switch {
	case pkg == runcPackage:
		cgo, tags = "1", "seccomp"
	case strings.HasPrefix(pkg, kubernetesModule):
		stamp, err := s.kubernetesVersionFlags(ctx)
		if err != nil {
			return err
		}
		ldflags += stamp
	}
	cmd := s.goCommand(ctx, "build", "-buildvcs=false", "-tags", tags, "-ldflags", ldflags, "-o", target+".partial", pkg)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED="+cgo)
	if _, err := shell.Output(cmd); err != nil {
		return err
	}
	return os.Rename(target+".partial", target)
}

// kubernetesVersionFlags stamps the version, which the components check against each other.
func (s Set) kubernetesVersionFlags(ctx context.Context) (string, error) {
	version, err := s.query(ctx, "list", "-m", "-f", "{{.Version}}", kubernetesModule)
	if err != nil {
		return "", err
	}
	var major, minor int
	if _, err := fmt.Sscanf(version, "v%d.%d", &major, &minor); err != nil {
		return "", fmt.Errorf("version %q of %s: %w", version, kubernetesModule, err)
	}
	return fmt.Sprintf(" -X %[1]s.gitVersion=%[2]s -X %[1]s.gitMajor=%[3]d -X %[1]s.gitMinor=%[4]d",
		"k8s.io/component-base/version", version, major, minor), nil
}

func (s Set) collectSnapshotCRDs(ctx context.Context) error {
	dir, err := s.query(ctx, "list", "-m", "-f", "{{.Dir}}", snapshotAPI)
	if err != nil {
		return err
	}
	crds, err := shell.Output(exec.CommandContext(ctx, filepath.Join(s.Bin(), "kubectl"),
		"--kubeconfig", os.DevNull, "kustomize", filepath.Join(dir, "config", "crd")))
	if err != nil {
		return err
	}
	partial := s.SnapshotCRDs() + ".partial"
	if err := os.WriteFile(partial, []byte(crds), 0o644); err != nil {
		return err
	}
	return os.Rename(partial, s.SnapshotCRDs())
}

func (s Set) query(ctx context.Context, args ...string) (string, error) {
	out, err := shell.Output(s.goCommand(ctx, args...))
	return strings.TrimSpace(out), err
}

func (s Set) goCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = s.module
	cmd.Env = append(cmd.Environ(), "GOWORK=off") // The tools pin versions of their own.
	return cmd
}
