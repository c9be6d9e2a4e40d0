//go:build linux

// Package image makes container images out of this machine's own programs, so that no registry is needed.
package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

// Image describes an image of one layer.
type Image struct {
	Name       string
	Entrypoint []string
	Cmd        []string
	// Programs are paths, or names on PATH. They go to /usr/bin, and bring their shared libraries.
	Programs []string
	// Files, which may be whole directories, keep their paths. A program among them brings its shared libraries too.
	Files []string
	// Path has directories for PATH, before /usr/bin and /bin.
	Path []string
	// Users are the IDs of users other than root and nobody. Each has a group of the same name and ID.
	Users map[string]int
	// Busybox adds a shell and the usual commands in /bin.
	Busybox bool
}

// Write saves the image as an archive that `ctr images import` reads.
func (i Image) Write(ctx context.Context, archive string) error {
	tag, err := name.NewTag(i.Name)
	if err != nil {
		return err
	}
	content, err := i.layer(ctx)
	if err != nil {
		return fmt.Errorf("image %s: %w", i.Name, err)
	}
	searchPath := strings.Join(slices.Concat(i.Path, []string{"/usr/bin", "/bin"}), ":")
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Entrypoint: i.Entrypoint, Cmd: i.Cmd, Env: []string{"PATH=" + searchPath}},
	})
	if err != nil {
		return err
	}
	image, err := mutate.AppendLayers(base, static.NewLayer(content, types.DockerUncompressedLayer))
	if err != nil {
		return err
	}
	return tarball.WriteToFile(archive, tag, image)
}

func (i Image) layer(ctx context.Context) ([]byte, error) {
	l := newLayer()
	l.add(tar.Header{Typeflag: tar.TypeDir, Name: "/tmp", Mode: 0o1777}, nil)
	users, groups := "root:x:0:0:root:/:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n", "root:x:0:\nnogroup:x:65534:\n"
	for user, id := range i.Users {
		users += fmt.Sprintf("%[1]s:x:%[2]d:%[2]d:%[1]s:/:/bin/sh\n", user, id)
		groups += fmt.Sprintf("%s:x:%d:\n", user, id)
	}
	l.text("/etc/passwd", users)
	l.text("/etc/group", groups)
	l.symlink("/etc/mtab", "/proc/mounts")

	programs := slices.Clone(i.Programs)
	if i.Busybox {
		applets, err := shell.Output(exec.CommandContext(ctx, "busybox", "--list"))
		if err != nil {
			return nil, err
		}
		for applet := range strings.FieldsSeq(applets) {
			// A program replaces the applet of its name. That matters for /bin/sh, since
			// busybox's shell runs its own applets in place of those on PATH.
			target := "/usr/bin/busybox"
			if slices.Contains(i.Programs, applet) {
				target = "/usr/bin/" + applet
			}
			l.symlink("/bin/"+applet, target)
		}
		l.symlink("/bin/busybox", "/usr/bin/busybox")
		programs = append(programs, "busybox")
	}
	for n, program := range programs {
		source, err := exec.LookPath(program)
		if err != nil {
			return nil, err
		}
		l.copy("/usr/bin/"+filepath.Base(program), source)
		programs[n] = source
	}
	libraries, err := sharedLibraries(ctx, slices.Concat(programs, i.Files))
	if err != nil {
		return nil, err
	}
	for _, file := range slices.Concat(libraries, i.Files) {
		l.copy(file, file)
	}
	return l.finish()
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

func sharedLibraries(ctx context.Context, programs []string) ([]string, error) {
	out, err := exec.CommandContext(ctx, "ldd", programs...).Output()
	// ldd exits with 1 when one of the files is not a dynamic program, and still lists the rest.
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != 1) {
		return nil, fmt.Errorf("ldd: %w", err)
	}
	var libraries []string
	for _, match := range libraryPath.FindAllStringSubmatch(string(out), -1) {
		libraries = append(libraries, match[1])
	}
	slices.Sort(libraries)
	return slices.Compact(libraries), nil
}

// layer writes a tar archive, adds parent directories as needed, and keeps the first error.
type layer struct {
	buffer bytes.Buffer
	writer *tar.Writer
	added  map[string]bool
	err    error
}

func newLayer() *layer {
	l := &layer{added: map[string]bool{"/": true}}
	l.writer = tar.NewWriter(&l.buffer)
	return l
}

func (l *layer) add(header tar.Header, content []byte) {
	if l.err != nil || l.added[header.Name] {
		return
	}
	l.added[header.Name] = true
	l.add(tar.Header{Typeflag: tar.TypeDir, Name: path.Dir(header.Name), Mode: 0o755}, nil)
	header.Name, header.Size = strings.TrimPrefix(header.Name, "/"), int64(len(content))
	if l.err = l.writer.WriteHeader(&header); l.err == nil {
		_, l.err = l.writer.Write(content)
	}
}

func (l *layer) text(name, content string) {
	l.add(tar.Header{Name: name, Mode: 0o644}, []byte(content))
}

func (l *layer) symlink(name, target string) {
	l.add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}, nil)
}

// copy copies a file or a directory. It follows links, whose targets the image may lack, and passes over broken ones in a directory.
func (l *layer) copy(name, source string) {
	if entries, err := os.ReadDir(source); err == nil {
		for _, entry := range entries {
			if _, err := os.Stat(filepath.Join(source, entry.Name())); err == nil {
				l.copy(path.Join(name, entry.Name()), filepath.Join(source, entry.Name()))
			}
		}
		return
	}
	content, err := os.ReadFile(source)
	l.err = errors.Join(l.err, err)
	l.add(tar.Header{Name: name, Mode: 0o755}, content)
}

func (l *layer) finish() ([]byte, error) {
	err := errors.Join(l.err, l.writer.Close())
	return l.buffer.Bytes(), err
}
