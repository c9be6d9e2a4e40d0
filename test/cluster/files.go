//go:build linux

package cluster

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/faultcsi/faultcsi/test/cluster/internal/pki"
	"github.com/faultcsi/faultcsi/test/cluster/internal/programs"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

//go:embed config
var configFiles embed.FS

// settings are what the templates in config/ may use.
type settings struct {
	Inside, Checkout, State, Pause string
	ControlPlane, DNS              string
	Node, PodRange                 string
}

// writeFiles fills stateDir with the cluster's programs, keys and configuration.
func (c *Cluster) writeFiles(ctx context.Context, set programs.Set, options Options, api net.Addr) error {
	if err := os.RemoveAll(c.path()); err != nil {
		return err
	}
	// Only the checkout's owner may look inside: the nodes' disks hold whatever pods put there.
	if err := os.Mkdir(c.path(), 0o700); err != nil {
		return err
	}
	for _, dir := range []string{"bin", "logs", "nodes", "pki", "sockets"} {
		if err := os.Mkdir(c.path(dir), 0o755); err != nil {
			return err
		}
	}
	record, err := json.Marshal(c.record)
	if err != nil {
		return err
	}
	err = errors.Join(
		os.WriteFile(c.path("cluster.json"), record, 0o644),
		c.writePrograms(ctx, set, options.Kubernetes),
		c.writeConfiguration(),
		c.writeCredentials(api),
	)
	if err != nil {
		return err
	}
	return shell.Run(ctx, "chown", "--reference", c.checkout, c.path(), c.Kubeconfig())
}

func (c *Cluster) writePrograms(ctx context.Context, set programs.Set, kubernetesDir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	err = errors.Join(
		shell.Share(ctx, set.Bin(), c.path("libexec")),
		shell.Share(ctx, self, c.path("libexec", "cluster")),
		os.Symlink("../libexec/kubectl", c.path("bin", "kubectl")),
		os.Symlink("../libexec/faultcsi", c.path("bin", "faultcsi")),
		os.Symlink("../libexec/faultcsi", c.path("bin", "kubectl-faultcsi")),
	)
	if kubernetesDir != "" {
		for _, program := range kubernetesPrograms {
			err = errors.Join(err, shell.Share(ctx, filepath.Join(kubernetesDir, program), c.path("libexec", program)))
		}
	}
	return err
}

func (c *Cluster) writeConfiguration() error {
	s := settings{Inside: inside, Checkout: c.checkout, State: c.path(), Pause: pauseImage, ControlPlane: controlPlaneAddress, DNS: dnsServiceAddress}
	err := errors.Join(
		s.render("env", c.path("env"), 0o644),
		s.render("on-node", c.path("bin", "on-node"), 0o755),
		s.render("Corefile", c.path("config", "Corefile"), 0o644),
		s.render("dns.yaml", c.path("config", "dns.yaml"), 0o644),
	)
	for _, n := range c.Nodes() {
		s.Node, s.PodRange = n.Name(), n.podRange()
		err = errors.Join(err,
			os.MkdirAll(n.path(), 0o755),
			os.MkdirAll(c.path("logs", n.Name()), 0o755),
			s.render("kubelet.yaml", n.path("config", "kubelet.yaml"), 0o644),
			s.render("containerd.toml", n.path("config", "containerd.toml"), 0o644),
			s.render("pods.conflist", n.path("config", "cni", "pods.conflist"), 0o644),
		)
	}
	return err
}

func (s settings) render(name, target string, mode os.FileMode) error {
	t, err := template.New(name).Funcs(template.FuncMap{"quote": shellQuote}).ParseFS(configFiles, "config/"+name)
	if err != nil {
		return err
	}
	var text strings.Builder
	if err := t.Execute(&text, s); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, []byte(text.String()), mode)
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// writeCredentials gives each component the identity that it has in any cluster, so that the usual RBAC rules apply.
func (c *Cluster) writeCredentials(api net.Addr) error {
	masters := []string{"system:masters"}
	identities := map[string]pki.Identity{
		"admin":                   {User: "admin", Groups: masters},
		"kube-apiserver":          {User: "kube-apiserver", Groups: masters, Hosts: []string{"127.0.0.1", controlPlaneAddress, apiServiceAddress}},
		"kube-controller-manager": {User: "system:kube-controller-manager"},
		"kube-scheduler":          {User: "system:kube-scheduler"},
		"kube-proxy":              {User: "system:kube-proxy"},
		"coredns":                 {User: "system:coredns"},
		"service-accounts":        {User: "service-accounts"},
	}
	for _, n := range c.Nodes() {
		identities[n.Name()] = pki.Identity{User: "system:node:" + n.Name(), Groups: []string{"system:nodes"}, Hosts: []string{n.address()}}
	}

	authority, err := pki.NewAuthority()
	if err != nil {
		return err
	}
	for name, identity := range identities {
		pair, err := authority.Issue(identity)
		if err != nil {
			return err
		}
		err = errors.Join(
			os.WriteFile(c.path("pki", name+".crt"), pair.Cert, 0o644),
			os.WriteFile(c.path("pki", name+".key"), pair.Key, 0o600),
			writeKubeconfig(c.path("pki", name+".kubeconfig"), controlPlaneAddress, authority, pair),
		)
		if name == "admin" {
			err = errors.Join(err, writeKubeconfig(c.Kubeconfig(), api.String(), authority, pair))
		}
		if err != nil {
			return fmt.Errorf("credentials of %s: %w", name, err)
		}
	}
	return os.WriteFile(c.path("pki", "ca.crt"), authority.Cert, 0o644)
}

func writeKubeconfig(path, server string, authority *pki.Authority, user pki.Pair) error {
	const name = "faultcsi-local"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + server, CertificateAuthorityData: authority.Cert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: user.Cert, ClientKeyData: user.Key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
