// Package image gets the driver's image onto the nodes of a cluster that runs on this
// machine, with no registry: it builds the image with Docker or Podman, and loads it.
package image

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/names"
)

// Default is the name under which `make image` and the manifests know the driver's image.
func Default() string { return "localhost/faultcsi:" + names.Version }

// Supplier gives the nodes of one cluster the image of the running program.
type Supplier struct {
	Provider Provider
	// Base replaces the Dockerfile's base image, if it is set.
	Base string
	// Program is the file of the running program.
	Program string
	// Progress gets a line for each step, and the output of the builds.
	Progress io.Writer
}

// Supply builds and loads the image if any of the nodes lacks it, and returns its name.
func (s Supplier) Supply(ctx context.Context, nodes []corev1.Node) (string, error) {
	name, err := s.name()
	if err != nil {
		return "", err
	}
	lacking := s.lacking(ctx, nodes, name)
	if len(lacking) == 0 {
		return name, nil
	}
	err = s.buildAndLoad(ctx, name, lacking)
	if err != nil && ctx.Err() == nil && len(s.lacking(ctx, nodes, Default())) == 0 {
		return "", fmt.Errorf("%w\nThe nodes have %s: if that is of this version, use it with --image %[2]s", err, Default())
	}
	return name, err
}

// name is Default for a release. All other builds share the version "dev", so their tag has a hash
// of the program: the nodes then never keep running an earlier build that had the same name.
func (s Supplier) name() (string, error) {
	if names.Version != "dev" && s.Base == "" {
		return Default(), nil
	}
	program, err := os.Open(s.Program)
	if err != nil {
		return "", err
	}
	defer program.Close()
	hash := sha256.New()
	hash.Write([]byte(s.Base))
	_, err = io.Copy(hash, program)
	return fmt.Sprintf("%s-%.6x", Default(), hash.Sum(nil)), err
}

func (s Supplier) lacking(ctx context.Context, nodes []corev1.Node, image string) []corev1.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node corev1.Node) bool { return s.Provider.Has(ctx, node, image) })
}

func (s Supplier) buildAndLoad(ctx context.Context, name string, nodes []corev1.Node) error {
	engine, err := s.Provider.Engine(ctx)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "faultcsi-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	s.sayf("Building %s with %s, for the nodes of %s.", name, engine, s.Provider.Name())
	b := builder{Supplier: s, engine: engine, image: name, arch: nodes[0].Status.NodeInfo.Architecture, scratch: scratch}
	if err := b.build(ctx); err != nil {
		return err
	}
	archive := filepath.Join(scratch, "image.tar")
	if _, err := output(ctx, nil, engine, "save", "--output", archive, name); err != nil {
		return err
	}
	s.sayf("Loading it into %d node(s).", len(nodes))
	return s.Provider.Load(ctx, nodes, archive)
}

func (s Supplier) sayf(format string, args ...any) {
	_, _ = fmt.Fprintf(s.Progress, format+"\n", args...)
}

// onEach works on the nodes side by side, and returns the first error.
func onEach(nodes []corev1.Node, work func(corev1.Node) error) error {
	var group errgroup.Group
	for _, node := range nodes {
		group.Go(func() error { return work(node) })
	}
	return group.Wait()
}
