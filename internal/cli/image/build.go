package image

import (
	"context"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi"
	"github.com/faultcsi/faultcsi/internal/names"
)

// builder makes one image.
type builder struct {
	Supplier
	engine, image, arch string
	// scratch is an empty directory.
	scratch string
}

// build takes the quickest way that this machine has to a Linux program for the nodes:
//
//  1. the running program itself, or the one that an archive for macOS has beside it;
//  2. the embedded source, compiled by this machine's Go;
//  3. the embedded source, compiled in a container.
func (b builder) build(ctx context.Context) error {
	for _, program := range []string{b.Program, filepath.Join(filepath.Dir(b.Program), "faultcsi-linux-"+b.arch)} {
		if !b.fitsNodes(program) {
			continue
		}
		err := b.buildAround(ctx, program)
		if err == nil || isStatic(program) || ctx.Err() != nil {
			return err
		}
		b.sayf("That failed, perhaps because this program needs another C library than the image has.")
	}

	source := filepath.Join(b.scratch, "source")
	if err := os.CopyFS(source, faultcsi.Source); err != nil {
		return err
	}
	if _, err := exec.LookPath("go"); err != nil {
		b.sayf("Compiling the driver for linux/%s in a container, as this machine has no Go. This takes a few minutes.", b.arch)
		return b.runEngine(ctx, source, "--build-arg", "VERSION="+names.Version, "--build-arg", "TARGETARCH="+b.arch)
	}
	b.sayf("Compiling the driver for linux/%s. The first time, this takes a few minutes.", b.arch)
	program := filepath.Join(b.scratch, "faultcsi")
	compile := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false",
		"-ldflags", "-s -w -X github.com/faultcsi/faultcsi/internal/names.Version="+names.Version, "-o", program, "./cmd/faultcsi")
	compile.Dir = source
	compile.Env = append(compile.Environ(), "GOOS=linux", "GOARCH="+b.arch, "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-mod=readonly")
	if err := stream(compile, b.Progress); err != nil {
		return err
	}
	return b.buildAround(ctx, program)
}

// fitsNodes reports whether a file is this version of the program, built for the nodes.
func (b builder) fitsNodes(program string) bool {
	own, ownErr := buildinfo.ReadFile(b.Program)
	info, err := buildinfo.ReadFile(program)
	return ownErr == nil && err == nil && info.Main == own.Main &&
		slices.Contains(info.Settings, debug.BuildSetting{Key: "GOOS", Value: "linux"}) &&
		slices.Contains(info.Settings, debug.BuildSetting{Key: "GOARCH", Value: b.arch})
}

// isStatic reports whether a Linux program runs with no C library. One from `go install` usually does not.
func isStatic(program string) bool {
	file, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer file.Close()
	return !slices.ContainsFunc(file.Progs, func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP })
}

// buildAround adds a finished program to the first stage of the Dockerfile.
func (b builder) buildAround(ctx context.Context, program string) error {
	whole, err := faultcsi.Source.ReadFile("Dockerfile")
	if err != nil {
		return err
	}
	dockerfile := firstStage(string(whole)) + "COPY faultcsi /usr/bin/faultcsi\n"
	if !isStatic(program) {
		dockerfile += `RUN ["faultcsi", "--version"]` + "\n" // It fails the build if the image's C library will not do.
	}
	content, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(b.scratch, "context-")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "faultcsi"), content, 0o600); err != nil {
		return err
	}
	// Whatever the umask is, the controller's user must be able to run it.
	if err := os.Chmod(filepath.Join(dir, "faultcsi"), 0o755); err != nil { //nolint:gosec // It is a program.
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o600); err != nil {
		return err
	}
	return b.runEngine(ctx, dir)
}

// firstStage returns a Dockerfile's instructions up to its second FROM.
func firstStage(dockerfile string) string {
	var stage strings.Builder
	stages := 0
	for line := range strings.Lines(dockerfile) {
		if strings.HasPrefix(line, "FROM ") {
			stages++
		}
		if stages < 2 && !strings.HasPrefix(line, "#") {
			stage.WriteString(line)
		}
	}
	return stage.String()
}

func (b builder) runEngine(ctx context.Context, dir string, flags ...string) error {
	if b.Base != "" {
		flags = append(flags, "--build-arg", "BASE="+b.Base)
	}
	args := slices.Concat([]string{"build", "--platform", "linux/" + b.arch, "--tag", b.image}, flags, []string{dir})
	if err := stream(exec.CommandContext(ctx, b.engine, args...), b.Progress); err != nil {
		return fmt.Errorf("%w\nWith no network, name a local image that has e2fsprogs and xfsprogs with --base-image", err)
	}
	return nil
}
