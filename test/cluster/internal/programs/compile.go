//go:build linux

package programs

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

const kubernetesModule = "k8s.io/kubernetes"

// renamed gives the name in the cache of each program that Go would name otherwise.
var renamed = map[string]string{
	"server":           "etcd",
	"external-storage": "external-storage.test", // Ginkgo runs no program with another ending
}

var majorVersion = regexp.MustCompile(`/v\d+$`)

// goName is the name that `go build` gives to a package's program.
func goName(pkg string) string { return path.Base(majorVersion.ReplaceAllString(pkg, "")) }

func cachedName(pkg string) string {
	if name, ok := renamed[goName(pkg)]; ok {
		return name
	}
	return goName(pkg)
}

func (s Set) compile(ctx context.Context, names []string) error {
	tools, err := s.query(ctx, "list", "tool")
	if err != nil {
		return err
	}
	packages := map[string]string{}
	for pkg := range strings.FieldsSeq(tools) {
		packages[cachedName(pkg)] = pkg
	}
	pure := batch{cgo: "0", tags: "no_btrfs,no_devmapper,no_zfs"}
	withC := batch{cgo: "1", tags: "seccomp"}
	for _, name := range names {
		switch pkg, ok := packages[name]; {
		case !ok:
			return fmt.Errorf("no tool of %s is named %s", s.module, name)
		case name == "runc":
			withC.packages = append(withC.packages, pkg)
		default:
			pure.packages = append(pure.packages, pkg)
		}
	}
	if err := s.compileBatch(ctx, withC); err != nil { // first, since only it can fail for want of a library
		return err
	}
	return s.compileBatch(ctx, pure)
}

// A batch is built by one go command, which links one program while it compiles the next.
type batch struct {
	cgo, tags string
	packages  []string
}

func (s Set) compileBatch(ctx context.Context, b batch) error {
	if len(b.packages) == 0 {
		return nil
	}
	stamp, err := s.kubernetesVersionFlags(ctx)
	if err != nil {
		return err
	}
	goCommand := func(args ...string) *exec.Cmd {
		cmd := s.goCommand(ctx, slices.Concat(args, []string{"-buildvcs=false", "-tags", b.tags}, b.packages)...)
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED="+b.cgo)
		return cmd
	}
	// This is also what downloads the modules.
	stale, err := shell.Output(goCommand("list", "-deps", "-f", "{{if .Stale}}{{.ImportPath}}{{end}}"))
	if err != nil {
		return err
	}
	scratch := filepath.Join(s.dir, "partial")
	defer os.RemoveAll(scratch)
	build := goCommand("build", "-v", "-o", scratch+"/", "-ldflags=-s -w", "-ldflags="+kubernetesModule+"/cmd/...=-s -w "+stamp)
	build.Env = append(build.Env, "GOGC=400", "GOMEMLIMIT=2GiB") // the compiler trades memory for processor time
	if err := runWithProgress(build, strings.Fields(stale)); err != nil {
		return err
	}
	for _, pkg := range b.packages {
		if err := os.Rename(filepath.Join(scratch, goName(pkg)), filepath.Join(s.Bin(), cachedName(pkg))); err != nil {
			return err
		}
	}
	return nil
}

// runWithProgress runs `go build -v`, and twice a minute says how many of the packages it has named.
func runWithProgress(build *exec.Cmd, packages []string) error {
	output, err := build.StderrPipe()
	if err != nil {
		return err
	}
	if err := build.Start(); err != nil {
		return err
	}
	compiled, reported := 0, time.Now()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.ContainsAny(lines.Text(), " \t") { // an error, not a package
			log.Print(lines.Text())
			continue
		}
		compiled++
		if time.Since(reported) > 30*time.Second {
			log.Printf("Compiled %d of %d packages", compiled, len(packages))
			reported = time.Now()
		}
	}
	if err := build.Wait(); err != nil {
		return fmt.Errorf("go build: %w", err)
	}
	return nil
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
	return fmt.Sprintf("-X %[1]s.gitVersion=%[2]s -X %[1]s.gitMajor=%[3]d -X %[1]s.gitMinor=%[4]d",
		"k8s.io/component-base/version", version, major, minor), nil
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
