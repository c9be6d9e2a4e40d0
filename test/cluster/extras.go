//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/faultcsi/faultcsi/test/cluster/internal/image"
)

// contents are the programs of the tools module that a cluster needs, and the images that its nodes start with.
type contents struct {
	programs []string
	images   []image.Image
}

// extra returns contents that only some tests need, so that the first start of a plain cluster does not pay for them.
func extra(name, bin string) (contents, error) {
	switch name {
	case "examples":
		return exampleContents(bin)
	case "external":
		return externalSuiteContents(bin), nil
	default:
		return contents{}, fmt.Errorf("no extra is named %q; the extras are examples and external", name)
	}
}

// contentsWith returns what every cluster has, and the named extras. The programs are in bin.
func contentsWith(names []string, bin string) (contents, error) {
	all := contents{
		programs: append([]string{
			"etcd", "coredns", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "ptp", "host-local", "loopback",
			"csi-provisioner", "csi-attacher", "csi-resizer", "csi-snapshotter", "snapshot-controller",
		}, kubernetesPrograms...),
		images: stockImages(bin),
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		more, err := extra(name, bin)
		if err != nil {
			return contents{}, err
		}
		all.programs = append(all.programs, more.programs...)
		all.images = append(all.images, more.images...)
	}
	return all, nil
}

// exampleContents stand in for the images of the charts in examples/. They have the same names, users and commands on PATH.
func exampleContents(bin string) (contents, error) {
	postgres, err := postgresImage()
	etcd := image.Image{
		Name:     "gcr.io/etcd-development/etcd:v3.7.4",
		Cmd:      []string{"etcd"},
		Programs: []string{filepath.Join(bin, "etcd"), filepath.Join(bin, "etcdctl")},
	}
	return contents{programs: []string{"etcdctl"}, images: []image.Image{postgres, etcd}}, err
}

// postgresImage has the machine's newest PostgreSQL, whichever version that is. It keeps Debian's paths, which are compiled in.
func postgresImage() (image.Image, error) {
	servers, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/postgres") // the pattern is well formed
	if len(servers) == 0 {
		return image.Image{}, errors.New("the extra `examples` needs Debian's or Ubuntu's package postgresql")
	}
	bin := filepath.Dir(slices.Max(servers))
	home := filepath.Dir(bin)
	files := []string{"/usr/share/postgresql/" + filepath.Base(home), "/usr/share/zoneinfo", "/usr/lib/locale/C.utf8"}
	for _, file := range []string{
		"bin/postgres", "bin/initdb", "bin/pg_ctl", "bin/pg_isready", "bin/psql", "bin/pgbench", "bin/pg_amcheck",
		"bin/pg_checksums", "bin/pg_controldata", "bin/pg_waldump", "lib/plpgsql.so", "lib/dict_snowball.so", "lib/amcheck.so",
	} {
		files = append(files, filepath.Join(home, file))
	}
	return image.Image{
		Name:    "docker.io/library/postgres:15",
		Cmd:     []string{"postgres"},
		Busybox: true,
		Files:   files,
		Path:    []string{bin},
		Users:   map[string]int{"postgres": 999},
	}, nil
}

// externalSuiteContents are Kubernetes' external storage suite, and stand-ins for the images that it names in
// test/utils/image/manifest.go.
func externalSuiteContents(bin string) contents {
	const registry = "registry.k8s.io/e2e-test-images/"
	idle := []string{"sleep", "2147483647"}
	return contents{
		programs: []string{"ginkgo", "external-storage.test", "agnhost"},
		images: []image.Image{
			{Name: registry + "busybox:1.37.0-2", Busybox: true, Cmd: []string{"sh"}},
			{Name: registry + "nginx:1.27.0-2", Busybox: true, Cmd: idle},
			{Name: "registry.k8s.io/pause:3.10.2", Busybox: true, Entrypoint: idle},
			{Name: registry + "glibc-dns-testing:2.1.1", Busybox: true, Cmd: []string{"sh"}, Programs: []string{"sh", "dd", "head", "blockdev"}},
			{
				Name: registry + "agnhost:2.66.1", Busybox: true, Entrypoint: []string{"agnhost"}, Cmd: []string{"pause"},
				Programs: []string{filepath.Join(bin, "agnhost"), "nsenter"},
			},
		},
	}
}
