//go:build linux

// Package programs builds Kubernetes, etcd, containerd and the CSI sidecars from the pinned tools module.
package programs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

const snapshotAPI = "github.com/kubernetes-csi/external-snapshotter/client/v8"

// Set is the programs that one version of the tools module pins, in their place in the cache.
type Set struct {
	module string
	dir    string
}

// Locate finds the place in cache for the programs of the tools module. It builds nothing.
func Locate(module, cache string) (Set, error) {
	files := os.DirFS(module)
	sources, err := fs.Glob(files, "*/*.go")
	if err != nil {
		return Set{}, err
	}
	hash := sha256.New()
	for _, name := range append(sources, "go.mod") {
		content, err := fs.ReadFile(files, name)
		if err != nil {
			return Set{}, fmt.Errorf("%s: %w", module, err)
		}
		hash.Write(content)
	}
	dir, err := filepath.Abs(filepath.Join(cache, fmt.Sprintf("cluster-%s-%.6x", runtime.GOARCH, hash.Sum(nil))))
	return Set{module: module, dir: dir}, err
}

// Dir holds everything that is cached for the set.
func (s Set) Dir() string { return s.dir }

// Bin holds the programs.
func (s Set) Bin() string { return filepath.Join(s.dir, "bin") }

// SnapshotCRDs is the manifest of the snapshot API.
func (s Set) SnapshotCRDs() string { return filepath.Join(s.dir, "snapshot-crds.yaml") }

// Has reports whether the cache has the named programs, and the manifest.
func (s Set) Has(names []string) bool { return len(s.missing(names)) == 0 && exists(s.SnapshotCRDs()) }

func (s Set) missing(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return exists(filepath.Join(s.Bin(), name)) })
}

// Build builds those of the named programs that the cache lacks, of which kubectl must be one.
// After an interruption, Go's build cache still has what was compiled.
func (s Set) Build(ctx context.Context, names []string) error {
	if s.Has(names) {
		return nil
	}
	if err := os.MkdirAll(s.Bin(), 0o755); err != nil {
		return err
	}
	lock, err := shell.Lock(s.Bin())
	if err != nil {
		return err
	}
	defer lock.Close()

	if missing := s.missing(names); len(missing) > 0 {
		log.Printf("Building %d programs into %s. This happens once. A whole cluster takes about 12 minutes on two cores.", len(missing), s.dir)
		if err := s.compile(ctx, missing); err != nil {
			return err
		}
	}
	return s.collectSnapshotCRDs(ctx)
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

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
