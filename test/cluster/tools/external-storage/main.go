// Command external-storage is Kubernetes' e2e.test with only the external storage suite, which is a fraction of it to build.
// Ginkgo runs it as it runs a compiled test.
package main

import (
	"flag"
	"log"
	"os"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/framework/config"
	_ "k8s.io/kubernetes/test/e2e/framework/debug/init" // a failed spec shows its namespace's events
	"k8s.io/kubernetes/test/e2e/framework/testfiles"
	_ "k8s.io/kubernetes/test/e2e/storage/external"
)

func main() {
	testing.Init() // Ginkgo passes the flags of a test
	config.CopyFlags(config.Flags, flag.CommandLine)
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	flag.Parse()
	if framework.TestContext.KubeConfig == "" {
		log.Fatal("give -kubeconfig: without it, the framework would look for a cluster by itself")
	}
	framework.AfterReadingAllFlags(&framework.TestContext)
	testfiles.AddFileSource(testfiles.RootFileSource{Root: framework.TestContext.RepoRoot})

	gomega.RegisterFailHandler(framework.Fail)
	suite, reporter := framework.CreateGinkgoConfig()
	ginkgo.RunSpecs(exitOnFailure{}, "Kubernetes' external storage suite", suite, reporter)
}

type exitOnFailure struct{}

func (exitOnFailure) Fail() { os.Exit(1) }
